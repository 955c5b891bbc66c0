# run.sh's stages of several ranks.
# shellcheck shell=bash disable=SC2154,SC2034 # run.sh and checks.sh share the variables

count_gpus() {
    if [[ -n ${CUDA_VISIBLE_DEVICES:-} ]]; then
        awk -F, '{ print NF }' <<<"$CUDA_VISIBLE_DEVICES"
    else
        nvidia-smi -L 2>/dev/null | grep -c ^GPU
    fi
}

# The bundle's own Open MPI, or else the machine's launcher, which must be of the kind that ftrain was built with.
choose_mpirun() {
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
    export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    if [[ ! -x $here/bin/mpirun ]]; then
        mpirun=$(command -v mpirun) || skip "The bundle was made without Open MPI 4, and this machine has no mpirun."
        return
    fi
    mpirun=$here/bin/mpirun
    export OPAL_PREFIX=$here OMPI_MCA_mca_base_component_path=$here/mpi PMIX_MCA_mca_base_component_path=$here/pmix
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_plm=isolated
    export HWLOC_PLUGINS_PATH=$here/none
}

# Sets `launcher` for so many ranks. With too few GPUs each rank poses as a machine of its own, so that NCCL lets them
# share one, and talks through the loopback interface.
use_ranks() {
    choose_mpirun
    export NCCL_DEBUG=${NCCL_DEBUG:-WARN} MPIEXEC_TIMEOUT=${MPIEXEC_TIMEOUT:-180}
    launcher=("$mpirun" --bind-to none -n "$1")
    # shellcheck disable=SC2016 # each rank's shell expands it
    (($1 <= $(count_gpus))) ||
        launcher+=(env NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 bash -c 'NCCL_HOSTID=rank$$ exec "$@"' rank)
}

# Only ftrain's own loader knows whether there is an NCCL for it. Any other failure is the stage's to show.
require_nccl() {
    use_ranks 2
    "${launcher[@]}" "$FTRAIN" doctor run.device=cuda --quick --op all_reduce >probe.log 2>&1
    local reason
    ! reason=$(grep -m 1 -o 'several GPUs need NCCL.*' probe.log) || skip "$reason"
}

stage_collectives() {
    local gpus
    gpus=$(count_gpus)
    require_nccl
    use_ranks $((gpus > 2 ? gpus : 2))
    ((gpus >= 2)) || echo "The ranks share one GPU, so these are not the speeds of a real job."
    "${launcher[@]}" "$FTRAIN" doctor run.device=cuda --op 'all_*,reduce_scatter,exchange' ${small:+--quick} || failed=1
}

# against_one_rank RUN OVERRIDE...
against_one_rank() {
    train image_gpt "$1" run.precision=fp32 "${@:2}" && agree "$1" one 1e-4
}

stage_ranks() {
    require_nccl
    local several=("${launcher[@]}")
    local layouts=('data: ddp' 'data: fsdp' 'tp: 2, sequence: true' 'pp: 2' 'data: zero2, offload: true')
    launcher=()
    check "one rank" train image_gpt one run.precision=fp32
    launcher=("${several[@]}")
    for i in "${!layouts[@]}"; do
        check "2 ranks with ${layouts[i]}" against_one_rank "two-$i" "parallel={${layouts[i]}}"
    done
    use_ranks 4
    check "4 ranks with tp: 2, pp: 2" against_one_rank four-0 'parallel={tp: 2, pp: 2}'
    check "4 ranks with data: fsdp, replicas: 2" \
        against_one_rank four-1 'parallel={data: fsdp, replicas: 2}' train.micro_batch=1
}
