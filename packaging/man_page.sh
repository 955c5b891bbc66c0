#!/usr/bin/env bash
# Writes the manual page to stdout, from the binary's own help, so that the two cannot differ.
#
#     man_page.sh FTRAIN
set -euo pipefail
ftrain=$1

# What roff would take for an escape, a hyphen or a request.
escape() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\\&&/"
}

cat <<EOF
.TH FTRAIN 1 "" "$("$ftrain" --version | sed -n 1p)"
EOF
cat <<'EOF'
.nh
.ad l
.SH NAME
ftrain \- train and sample generative image models
.SH SYNOPSIS
.B ftrain
.I COMMAND
.RI [ arguments "] [" section.key = value " ...]"
.SH DESCRIPTION
ftrain trains the model that a YAML config describes, on the CPU or on NVIDIA GPUs, alone or under
.BR mpirun (1)
or
.BR srun (1).
A run is the same in any parallel layout, and any layout resumes any checkpoint.
Results go to standard output, and progress to standard error.
.PP
Every command takes overrides of the keys listed below, and warns of any that it does not read.
The value is YAML, and the last one wins.
.SH COMMANDS
EOF
for command in $("$ftrain" help | awk '/^  [a-z]/ && $1 != "help" { print $1 }'); do
    "$ftrain" help "$command" | sed '$d' | escape | awk '
        sub(/^usage: /, "") { sub(/ \[flags.*/, ""); print ".SS " $0; next }
        match($0, /^  [^ ]+( [A-Z][A-Za-z,]*)? +/) { print ".TP\n.B " substr($0, 3, RLENGTH - 2) "\n\\&" substr($0, RLENGTH + 1); next }
        NF'
done
echo '.SH "CONFIG KEYS"'
"$ftrain" help config | escape | awk '
    NR > 2 && /^[a-z]/ { colon = index($0, ": "); print ".SS " substr($0, 1, colon - 1) "\n" substr($0, colon + 2); next }
    sub(/^      /, "") { print; next }
    sub(/^  /, "") { print ".TP\n\\fB" $0 "\\fR"; next }
    NF'
cat <<'EOF'
.SH "EXIT STATUS"
.TP
.B 0
Done.
.TP
.B 2
Bad arguments, config or input.
.TP
.B 75
Stopped early, with a checkpoint saved. The same command carries on.
.TP
.B 1
Any other failure.
.SH ENVIRONMENT
.TP
.BR HF_HUB_CACHE ", " HF_HOME
Hugging Face's cache, where a network that is named as on the hub is looked for.
.TP
.B FLUX_MODEL
The default of model.path.
.TP
.B XDG_CACHE_HOME
The folder that holds the default data.cache.
.TP
.BR FTRAIN_CUDNN=0 ", " FTRAIN_CUDA_GRAPHS=0
Do without cuDNN, or without CUDA graphs.
.TP
.B FTRAIN_CUDA_LIB
Another build of the CUDA backend to load.
.SH FILES
These are under the prefix that ftrain was installed to.
.B ftrain help
gives the first one's full path.
.TP
.I share/ftrain/configs
Example configs.
.TP
.I share/doc/ftrain
The README and the rest of the manual.
.SH EXAMPLES
.nf
ftrain train configs/photos_small.yaml data.path=holiday
ftrain sample runs/photos_small \-\-count 64 \-\-out grid.png
ftrain compare runs
ftrain export runs/photos_small model.safetensors
ftrain sample model.safetensors \-\-out grid.png
ftrain plan configs/photos_flow.yaml data.path=holiday \-\-hardware h100 \-\-nodes 2
mpirun \-n 4 \-\-bind\-to none ftrain train configs/photos_flow.yaml parallel.data=fsdp
.fi
EOF
