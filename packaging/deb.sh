#!/usr/bin/env bash
# Packs an installed tree as a Debian package, for the release of Debian or Ubuntu that this runs on.
#
#     deb.sh STAGE VERSION OUT        STAGE/debian/ftrain holds the tree, which is where dpkg-shlibdeps looks
set -euo pipefail
umask 022

version=$2
architecture=$(dpkg --print-architecture)
package=$(realpath "$3")/ftrain_${version}_$architecture.deb
cd "$1"
root=debian/ftrain

strip "$root/usr/bin/ftrain"
gzip -9n "$root/usr/share/man/man1/ftrain.1"
cp "$root/usr/share/doc/ftrain/LICENSE" "$root/usr/share/doc/ftrain/copyright"
mkdir -p "$root/DEBIAN"
printf 'Source: ftrain\n\nPackage: ftrain\nArchitecture: any\n' >debian/control
libraries=$(dpkg-shlibdeps -O --warnings=0 "$root/usr/bin/ftrain")

cat >"$root/DEBIAN/control" <<EOF
Package: ftrain
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The ftrain maintainers}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${libraries#*=}
Recommends: mpi-default-bin
Suggests: bash-completion, dataset-fashion-mnist
Section: science
Priority: optional
Description: train and sample generative image models
 ftrain trains diffusion transformers and image GPTs from a YAML config, on
 one CPU or on many GPUs, and draws pictures from them and from FLUX.1.
EOF
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
