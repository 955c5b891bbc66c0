#!/usr/bin/env bash
# Writes docs/keys.md to stdout, from the option tables by way of `ftrain help config`.
#
#     keys_page.sh FTRAIN
set -euo pipefail

cat <<'EOF'
# Config keys

Every key, as `ftrain help config` lists it. [Configs](config.md) says how files and overrides combine.
`make docs` writes this page from the option tables, so change those and not the page.
EOF
"$1" help config | awk '
    function plain(text) { gsub(/[*|<]/, "\\\\&", text); return text }
    NR <= 2 || !NF { next }
    /^[a-z]/ {
        colon = index($0, ": ")
        printf "\n%s %s\n\n", /^[a-z]+ of kind/ ? "###" : "##", substr($0, 1, colon - 1)
        print toupper(substr($0, colon + 2, 1)) plain(substr($0, colon + 3)) "."
        print "\n| Key | Default | Meaning | Takes |\n|---|---|---|---|"
        next
    }
    /^  [a-z]/ {
        colon = index($0, ": ")
        fallback = substr($0, colon + 2)
        getline meaning
        getline takes
        printf "| `%s` | %s | %s | %s |\n", substr($0, 3, colon - 3), fallback == "required" ? fallback : "`" fallback "`",
            plain(substr(meaning, 7)), plain(substr(takes, 8, length(takes) - 8))
    }'
