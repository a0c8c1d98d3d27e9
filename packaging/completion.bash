# shellcheck shell=bash
# Bash completion for ferry. It reads the command's own --help, so it knows what that knows.

# Offers the words of $1 that begin with $2.
_ferry_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_ferry() {
    local ferry=${1/#\~\//$HOME/} current=$2 previous=$3 commands command='' help value word

    commands=$("$ferry" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]\+\).*/\1/p')
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        # What follows is a file's name, or belongs to another program.
        [[ $word != -- ]] || return 0
        [[ $command || $'\n'$commands$'\n' != *$'\n'"$word"$'\n'* ]] || command=$word
    done
    help=$("$ferry" ${command:+"$command"} --help 2>/dev/null)

    # Bash splits --option=value at the sign.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    if [[ $previous =~ ^--[a-z-]+$ ]]; then
        value=$(sed -nE "s/^ +(-\w, )*$previous ([^ ]+).*/\2/p" <<<"$help")
    elif [[ $previous == "$command" && $current != -* ]]; then
        value=$(sed -nE '1s/.*\] (\w+(\|\w+)+).*/\1/p' <<<"$help")
    fi

    if [[ ${value-} == *'|'* ]]; then
        _ferry_offer "${value//|/ }" "$current"
    elif [[ ${value-} ]]; then
        compopt +o default 2>/dev/null
    elif [[ $current == -* ]]; then
        _ferry_offer "$(sed -nE 's/^ +(-\w, )*(--[a-z-]+).*/\2/p' <<<"$help")" "$current"
    elif [[ ! $command ]]; then
        _ferry_offer "$commands" "$current"
    fi
    return 0
}

complete -o default -F _ferry ferry
