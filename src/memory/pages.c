#include "memory/pages.h"

static size_t offset_in_page(const struct page_list *pages, const void *address)
{
    return (uintptr_t)address & (pages->page_size - 1);
}

/* Adds as much of a run as there is room for, and returns how many bytes that was. */
static size_t add_run(struct page_list *pages, struct iovec run)
{
    const size_t offset = offset_in_page(pages, run.iov_base);
    const size_t wanted = round_up(offset + run.iov_len, pages->page_size) / pages->page_size;
    const size_t count = min_size(wanted, pages->room - pages->count);
    const size_t length = min_size(run.iov_len, count * pages->page_size - offset);

    if (pages->count == 0)
        pages->first_offset = offset;
    for (size_t i = 0; pages->pages && i < count; i++)
        pages->pages[pages->count + i] = (char *)run.iov_base - offset + i * pages->page_size;
    pages->count += count;
    pages->length += length;
    return length;
}

void page_list_fill(struct page_list *pages, struct scatter *list)
{
    pages->count = 0;
    pages->first_offset = 0;
    pages->length = 0;
    while (list->length > 0 && pages->count < pages->room) {
        struct scatter rest = *list;
        const struct iovec run = scatter_take_run(&rest, pages->room * pages->page_size);

        if (pages->count > 0 && offset_in_page(pages, run.iov_base) != 0)
            return;
        scatter_advance(list, add_run(pages, run));
        if ((pages->first_offset + pages->length) % pages->page_size != 0)
            return;
    }
}
