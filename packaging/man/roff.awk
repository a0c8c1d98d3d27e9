# What every man page shares. The variables are name, section, version and see_also.

function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    gsub(/`/, "\\(ga", text)
    return "\\&" text
}

function start_page(summary) {
    printf ".TH %s %s \"\" \"Ferry %s\"\n.nh\n.ad l\n", toupper(name), section, version
    printf ".SH NAME\n%s \\- %s\n", name, escaped(summary)
}

# Filled text and text that keeps its lines alternate; each change starts a paragraph.
function set_style(wanted) {
    if (style == wanted)
        return
    if (style == "code")
        print ".EE"
    if (wanted != "")
        print (wanted == "code" ? ".PP\n.EX" : ".PP")
    style = wanted
}

function put(wanted, text) {
    set_style(wanted)
    print escaped(text)
}

function heading(text) {
    set_style("")
    print ".SH " toupper(text)
}

function end_page(    count, i, pages) {
    heading("See also")
    count = split(see_also, pages)
    for (i = 1; i <= count; i++) {
        sub(/\(/, " (", pages[i])
        print ".BR " pages[i] (i < count ? "," : "")
    }
    put("text", "The manual is in share/doc/ferry, under the prefix where Ferry is installed.")
}
