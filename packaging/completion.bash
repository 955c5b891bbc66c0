# Bash completion for ftrain. Commands, flags, keys and choices all come from the binary's own help.
# Where nothing is offered, bash completes file names.

# The values of a key that takes one of a few words.
_ftrain_choices() {
    "$1" help config 2>/dev/null | awk -v key="$2:" '
        $1 == key { line = NR + 2 }
        NR == line && /^ *\([a-z0-9_]+(, [a-z0-9_]+)* or [a-z0-9_]+\)$/ { gsub(/[(),]| or/, ""); print }'
}

_ftrain() {
    # Bash breaks words at "=", so the whole word is taken from the line.
    local ftrain=${1/#\~/$HOME} typed=${COMP_LINE:0:COMP_POINT} words
    local word=${typed##*[[:space:]]} command=${COMP_WORDS[1]}
    COMPREPLY=()
    if ((COMP_CWORD == 1)) || [[ $command == help && $COMP_CWORD == 2 ]]; then
        words=$("$ftrain" help 2>/dev/null | awk '/^  [a-z-]/ { print $1 }')
        ((COMP_CWORD == 1)) || words+=" config"
    elif [[ $word == *=* ]]; then
        words=$(_ftrain_choices "$ftrain" "${word%%=*}")
        word=${word#*=}
    elif [[ $word == -* ]]; then
        words="--help $("$ftrain" help "$command" 2>/dev/null | awk '/^  --/ { print $1 }')"
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} != -* ]] && { ((COMP_CWORD > 2)) || [[ $command == doctor ]]; }; then
        words=$("$ftrain" help config 2>/dev/null | awk '/^  [a-z_.]+:/ { sub(/:.*/, "="); print $1 }')
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$word" | sort -u)
    [[ ${COMPREPLY[0]:-} != *= ]] || compopt -o nospace 2>/dev/null
    return 0
}

complete -o default -F _ftrain ftrain
