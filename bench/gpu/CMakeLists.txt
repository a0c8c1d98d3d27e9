# It borrows the library's declarations of the CUDA driver, so it too builds without CUDA.
add_executable(bench_gpu main.c cufile.c)
target_link_libraries(bench_gpu PRIVATE ferry_internal)
set_target_properties(bench_gpu PROPERTIES OUTPUT_NAME load)
optimise_at_link_time(bench_gpu)
