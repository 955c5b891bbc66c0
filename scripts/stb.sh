#!/usr/bin/env bash
# Fetches the headers of stb that ftrain uses into deps/stb, where make looks if no package has them.
# On a machine without the internet, STB_URL names a mirror or a folder of copies, as in file:///home/me/stb, or the
# stb_image.h in one.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=013ac3beddff3dbffafd5177e7972067cd2b5083 # stb_image 2.30
origin=https://raw.githubusercontent.com/nothings/stb/$commit
source=${STB_URL:-$origin}
folder=deps/stb/stb
mkdir -p "$folder"
fetched=$(mktemp "$folder/fetched.XXXXXX")
trap 'rm -f "$fetched"' EXIT

# has_checksum FILE SHA256
has_checksum() {
    sha256sum --check --status <<<"$2  $1" 2>/dev/null
}

refuse() {
    echo "$1. Get stb_image.h and stb_easy_font.h from $origin in another way, and set STB_URL=file://THEIR_FOLDER" >&2
    exit 1
}

# fetch HEADER SHA256
fetch() {
    local url=${source%/stb_image.h}/$1
    has_checksum "$folder/$1" "$2" && return
    curl --fail --silent --show-error --location --retry 1 --output "$fetched" "$url" || refuse "Cannot fetch $url"
    has_checksum "$fetched" "$2" || refuse "$url does not have the checksum of that commit's"
    install -m 644 "$fetched" "$folder/$1"
    echo "$1 is in $folder" >&2
}

fetch stb_image.h 594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3
fetch stb_easy_font.h 7b48b52a316477766c0a7a096b33a29bcbd847b6fab4fabd32bb3fdb7cea1a60
