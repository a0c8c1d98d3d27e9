# Turns the command's --help into a man page.

function enter(wanted) {
    if (part != wanted)
        heading(wanted)
    part = wanted
}

NR == 1 {
    usage = substr($0, length("Usage: ") + 1)
    next
}

NR == 2 {
    start_page(tolower(substr($0, 1, 1)) substr($0, 2, length($0) - 2))
    enter("Synopsis")
    put("text", usage)
    next
}

/^$/ {
    set_style("")
    in_list = 0
    next
}

/^(Commands|Options).*:$/ {
    enter(substr($0, 1, length($0) - 1))
    in_list = has_had_list = 1
    next
}

# The meaning of an option that was too long to share its line.
in_list && /^        / {
    sub(/^ +/, "")
    print escaped($0)
    next
}

in_list {
    sub(/^ +/, "")
    gap = match($0, part == "Commands" ? " +" : "  +")
    print ".TP\n\\fB" escaped(gap ? substr($0, 1, gap - 1) : $0) "\\fR"
    if (gap)
        print escaped(substr($0, gap + RLENGTH))
    next
}

{
    enter(has_had_list ? "Notes" : "Description")
    put(/^ / ? "code" : "text", $0)
}

END {
    end_page()
}
