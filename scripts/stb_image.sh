#!/usr/bin/env bash
# Fetches stb_image.h into deps/stb, where make looks if no package has it.
# On a machine without the internet, STB_URL names a mirror or a copy, as in file:///home/me/stb_image.h.
set -euo pipefail
cd "$(dirname "$0")/.."

version=2.30
commit=013ac3beddff3dbffafd5177e7972067cd2b5083
sha256=594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3
origin=https://raw.githubusercontent.com/nothings/stb/$commit/stb_image.h
url=${STB_URL:-$origin}
target=deps/stb/stb/stb_image.h

is_pinned() {
    sha256sum --check --status <<<"$sha256  $1" 2>/dev/null
}

refuse() {
    echo "$1. Get $origin in another way, and set STB_URL=file://ITS_FULL_PATH" >&2
    exit 1
}

if is_pinned "$target"; then
    exit 0
fi
mkdir -p "$(dirname "$target")"
fetched=$(mktemp "$target.XXXXXX")
trap 'rm -f "$fetched"' EXIT
curl --fail --silent --show-error --location --retry 1 --output "$fetched" "$url" || refuse "Cannot fetch $url"
is_pinned "$fetched" || refuse "$url does not have the checksum of stb_image $version"
chmod 644 "$fetched"
mv "$fetched" "$target"
echo "stb_image $version is in $target" >&2
