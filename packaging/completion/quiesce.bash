# shellcheck shell=bash
# Completion for quiesce(1). Commands, operands and options all come from the program's own help.

# Offers those of the remaining arguments that start with the first.
_quiesce_offer() {
    local word
    for word in "${@:2}"; do
        [[ $word != "$1"* ]] || COMPREPLY+=("$word")
    done
}

# Offers values of the kind that the help calls $2.
_quiesce_value() {
    local choices
    case $2 in
    FILE) compopt -o default 2>/dev/null ;;
    FOLDER) compopt -o dirnames 2>/dev/null ;;
    *'|'*) IFS='|' read -ra choices <<<"$2" && _quiesce_offer "$1" "${choices[@]}" ;;
    esac
}

# Takes the word at the cursor, the command's help, and the words since the command.
_quiesce_argument() {
    local current=$1 help=$2 line name value operands awaited=''
    local -A options=()
    while read -r line; do
        read -r name value <<<"$line"
        [[ $name != --* ]] || options[$name]=$value
    done < <(grep '^  --' <<<"$help")
    read -ra operands <<<"$(sed -n '1 { s/^Usage:[a-z ]*//; s/\[OPTIONS\]//p; }' <<<"$help")"

    for name in "${@:3}"; do
        if [[ -n $awaited ]]; then
            awaited=''
        elif [[ $name == --* ]]; then
            awaited=${options[$name]:-}
        else
            operands=("${operands[@]:1}")
        fi
    done

    if [[ -n $awaited ]]; then
        _quiesce_value "$current" "$awaited"
    elif [[ $current == --*=* ]]; then
        _quiesce_value "${current#*=}" "${options[${current%%=*}]:-}"
    elif [[ $current == -* || ${#operands[@]} == 0 ]]; then
        _quiesce_offer "$current" "${!options[@]}"
    else
        _quiesce_value "$current" "${operands[0]}"
    fi
}

_quiesce() {
    local program=${1/#\~\//$HOME/} typed=${COMP_LINE:0:COMP_POINT} words current='' name action
    local -A next=()
    COMPREPLY=()
    # COMP_WORDS is split at colons, which addresses have. Backslashes are left to `read`.
    # shellcheck disable=SC2162
    read -a words <<<"$typed"
    if [[ $typed != *[^\\]' ' ]]; then
        current=${words[-1]}
        unset 'words[-1]'
    fi

    while read -r name action; do
        if ((${#words[@]} == 1)); then
            next[$name]=1 next[--help]=1 next[--version]=1
        elif [[ $name != "${words[1]}" ]]; then
            continue
        elif [[ -z $action || $action == "${words[2]:-}" ]]; then
            _quiesce_argument "$current" "$("$program" "$name" ${action:+"$action"} --help)" \
                "${words[@]:${#action} > 0 ? 3 : 2}"
            return 0
        elif ((${#words[@]} == 2)); then
            next[$action]=1
        fi
    done < <("$program" --help 2>/dev/null | sed -nE 's/^  ([a-z]+( [a-z]+)?) .*/\1/p')
    _quiesce_offer "$current" "${!next[@]}"
}

complete -F _quiesce quiesce
