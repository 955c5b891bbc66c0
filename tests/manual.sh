#!/usr/bin/env bash
# Runs the commands of the README as they are written, and with --all those of every page, and checks the pages' links.
# They run in a scratch folder, among stand-ins for the pictures and the networks; tests/manual/ has what makes them small.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
# shellcheck source=tests/support/shell.sh
source tests/support/shell.sh

export CHECKOUT=$PWD FTRAIN=${FTRAIN:-$PWD/build/ftrain} HF_HUB_CACHE=$scratch/hub XDG_CACHE_HOME=$scratch/cache
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
recorded=$PWD/tests/recorded

# publish NAME FOLDER...: puts their files in Hugging Face's cache.
publish() {
    local model=$HF_HUB_CACHE/models--${1/\//--} folder
    mkdir -p "$model/refs" "$model/snapshots/0"
    printf 0 >"$model/refs/main"
    for folder in "${@:2}"; do
        cp "$folder"/* "$model/snapshots/0"
    done
}

make_stand_ins() {
    mkdir -p "$scratch/home/build"
    cd "$scratch/home"
    cp -r "$CHECKOUT"/{configs,scripts} .
    cp "$CHECKOUT/tests/manual/ftrain.sh" build/ftrain
    publish stabilityai/sd-vae-ft-mse "$recorded/networks/sd_vae"
    publish facebook/dinov2-small "$recorded/networks/dinov2"
    publish google/flan-t5-small "$recorded"/flux/{text_encoder_2,tokenizer_2}
    cp -r "$recorded/flux" FLUX.1-dev
    cp "$recorded"/networks/flux_vae/* FLUX.1-dev/vae
    ln -s FLUX.1-dev FLUX.1-schnell
    "$FTRAIN" data configs/fashion_dit.yaml data.kind=tensors "data.path=$recorded/networks/pictures.safetensors" --out pictures/
    local picture name
    for picture in pictures/*.png; do
        name=photos/$([[ $picture == *[02468].png ]] && echo cat || echo dog)/$(basename "$picture" .png)
        install -D "$picture" "$name.png"
        echo "a photo of sks dog" >"$name.txt"
    done
    mv pictures held_out
    cp held_out/000000.png boot.png
    cp held_out/000001.png heel.png
    printf 'a fox\na cliff\n' >prompts.txt
}

# A command is a block that is indented by four spaces.
commands_of() {
    awk '/^```/ { fenced = !fenced } !fenced && /^    / && (indented || !last) { print; indented = 1; next }
         { indented = 0; last = $0 }' "$CHECKOUT/$1"
}

run_commands_of() {
    PATH=$PWD/build:$PATH bash -ex -c "source '$CHECKOUT/tests/manual/programs.sh'; $(commands_of "$1")"
}

the_readme_runs() {
    make_stand_ins
    run_commands_of README.md
    test -s samples.png -a -s compare.html -a -s runs/fashion_dit/samples.png -a -s runs/flux_lora/samples.png
    grep '"fd"' runs/photos_latent/scores.jsonl
}

# A task starts afresh, and a page of reference from what the README has left.
page_runs() {
    cp -a "$scratch/home" "$scratch/$1"
    cd "$scratch/$1"
    [[ $1 != @(pictures|dit|finetuning|clusters) ]] || rm -r runs
    [[ $1 != scoring ]] || cp -r held_out pictures
    if [[ $1 == dit ]]; then
        build/ftrain train configs/dit_xl.yaml 'model={classes: 1000, learn_sigma: true}' 'data={kind: synthetic, shape: [4, 32, 32]}'
        build/ftrain export runs/dit_xl sit.safetensors
        mv sit.safetensors SiT-XL-2-256x256.pt
    fi
    if [[ $1 == flux ]]; then
        cp FLUX.1-dev/text_encoder/*.safetensors clip_l.safetensors
        cp FLUX.1-dev/text_encoder_2/*.safetensors t5xxl_fp16.safetensors
        cp FLUX.1-dev/vae/diffusion_pytorch_model.safetensors ae.safetensors
        build/ftrain export runs/flux_lora flux1-dev.safetensors --merge
    fi
    run_commands_of "docs/$1.md"
}

anchors_of() {
    sed -n 's/^#\+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

every_link_leads_somewhere() {
    local page link file broken=
    for page in README.md docs/*.md; do
        while read -r link; do
            file=$(dirname "$page")/${link%%#*}
            [[ $link != \#* ]] || file=$page
            [[ -e $file && ($link != *#* || $'\n'$(anchors_of "$file")$'\n' == *$'\n'${link#*#}$'\n'*) ]] ||
                broken+=" $page:$link"
        done < <(grep -oP '\]\(\K(?!https?:)[^)]+' "$page")
    done
    echo "$broken"
    test -z "$broken"
}

tests=(every_link_leads_somewhere the_readme_runs)
for page in docs/*.md; do
    [[ ${1:-} != --all || -z $(commands_of "$page") ]] || tests+=("page_runs $(basename "$page" .md)")
done
run_tests "${tests[@]}"
