# shellcheck shell=bash disable=SC2154
# Takes blocks of code from the manual. Source it after lib.sh.

# extract_blocks PAGE: writes each block to blocks/PAGE/LINE.HEADING.LANGUAGE. It leaves out one
# that has no language, and one that follows a line `<!-- not run: REASON -->`.
extract_blocks() {
    mkdir -p "$work/blocks/$1"
    awk -v folder="$work/blocks/$1" '
        /^ *```/ {
            is_inside = !is_inside
            language = substr($1, 4)
            is_wanted = is_inside && language != "" && previous !~ /^ *<!-- not run: .+ -->$/
            file = sprintf("%s/%04d.%s.%s", folder, NR, heading, language)
            next
        }
        is_wanted { print >file }
        !is_inside && /^#/ { heading = tolower($0); sub(/^#+ /, "", heading); gsub(/[^a-z0-9]+/, "-", heading) }
        { previous = $0 }
    ' "$root/$1"
}
