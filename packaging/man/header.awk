# Turns a public header into a man page. A comment at the margin becomes text, which is indented
# under the code that it stood on top of.

function flush(    i, is_about_code) {
    is_about_code = style == "code" && comment_lines > 0
    set_style("")
    if (is_about_code)
        print ".RS"
    for (i = 1; i <= comment_lines; i++)
        if (comment[i] == "")
            set_style("")
        else
            put(comment[i] ~ /^ / ? "code" : "text", comment[i])
    set_style("")
    if (is_about_code)
        print ".RE"
    comment_lines = 0
}

NR == 1 {
    file = (name == "libferry" ? "ferry" : substr(name, length("ferry-") + 1)) ".h"
    start_page("the calls of <ferry/" file ">")
    heading("Synopsis")
    put("code", "#include <ferry/" file ">")
    put("text", "Build with the flags from: pkg-config --cflags --libs ferry")
    heading("Description")
}

/^#ifdef __cplusplus/, /^#endif/ { next }
/^#(ifndef|include|endif)|^#define FERRY_[A-Z]+_H$/ { next }

/^\/\*/ || /^$/ { flush() }

/^\/\*/, /\*\/$/ {
    sub(/^\/\* ?|^ \*\/$|^ \*( |$)|^   /, "")
    sub(/ ?\*\/$/, "")
    comment[++comment_lines] = $0
    next
}

/./ {
    set_style("code")
    print "\\fB" escaped($0) "\\fR"
}

END {
    flush()
    end_page()
}
