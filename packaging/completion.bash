# Bash completion for ftrain. Commands, flags, keys and choices all come from the binary's own help.
# Where nothing is offered, bash completes file names.

# The values of a key that takes one of a few words.
_ftrain_choices() {
    "$1" help config 2>/dev/null | awk -v key="$2:" '
        $1 == key { line = NR + 2 }
        NR == line && /^ *\([a-z0-9_]+(, [a-z0-9_]+)* or [a-z0-9_]+\)$/ { gsub(/[(),]| or/, ""); print }'
}

# The values of a flag that takes one of a few words.
_ftrain_flag_choices() {
    case $2 in
    --dtype) echo fp32 bf16 ;;
    --split) echo train val ;;
    --solver) _ftrain_choices "$1" sample.solver ;;
    --hardware) "$1" help plan 2>/dev/null | sed -n 's/^  --hardware.*: \(.*\), or a file$/\1/p' | tr -d , ;;
    esac
}

_ftrain() {
    # Bash breaks words at "=", so the whole word is taken from the line.
    local ftrain=${1/#\~/$HOME} typed=${COMP_LINE:0:COMP_POINT} words
    local word=${typed##*[[:space:]]} command=${COMP_WORDS[1]} previous=${COMP_WORDS[COMP_CWORD - 1]} first_key=3
    [[ $command != doctor ]] || first_key=2
    [[ $command != export ]] || first_key=4
    COMPREPLY=()
    if ((COMP_CWORD == 1)) || [[ $command == help && $COMP_CWORD == 2 ]]; then
        words=$("$ftrain" help 2>/dev/null | awk '/^  [a-z-]/ { print $1 }')
        ((COMP_CWORD == 1)) || words+=" config"
    elif [[ $word == *=* ]]; then
        words=$(_ftrain_choices "$ftrain" "${word%%=*}")
        word=${word#*=}
    elif [[ $word == -* ]]; then
        words="--help $("$ftrain" help "$command" 2>/dev/null | awk '/^  --/ { print $1 }')"
    elif [[ $previous == --* ]] && "$ftrain" help "$command" 2>/dev/null | grep -q -- "^  $previous [A-Z]"; then
        words=$(_ftrain_flag_choices "$ftrain" "$previous")
    elif [[ $command != compare ]] && ((COMP_CWORD >= first_key)); then
        words=$("$ftrain" help config 2>/dev/null | awk '/^  [a-z_0-9.]+:/ { sub(/:.*/, "="); print $1 }')
        # The reference of a score comes here too.
        [[ $command != score || $COMP_CWORD != 3 ]] || words+=" $(compgen -f -- "$word")"
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$word" | sort -u)
    [[ ${COMPREPLY[0]:-} != *= ]] || compopt -o nospace 2>/dev/null
    return 0
}

complete -o default -F _ftrain ftrain
