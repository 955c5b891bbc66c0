/* NCCL's collectives, sends and groups. An operation is a group's calls, or one call outside any. When its stream
 * reaches it, it posts all its messages, and it holds the stream until each has been taken or has come. Every message
 * says which call sent it, and that must match the call that receives it. */
#include "core/base/arena.h"
#include "core/base/dtype.h"
#include "core/base/host.h"
#include "core/base/text.h"
#include "tests/sim/nccl/communicator.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Ranks that keep pace meet within this time, and their streams then run in the order that SIM_EAGER asks for. After it
 * the host goes on, since the other rank may be waiting for that. */
static const double MEETING_SECONDS = 0.1;

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, SEND, RECEIVE } Kind;

/* What both ends must agree on. */
typedef struct {
    Kind kind;
    ncclDataType_t type;
    size_t count;
} Terms;

typedef struct {
    Terms terms;
    char data[];
} Message;

typedef struct {
    Terms terms;
    const char *from;
    char *to;
    int peer;
    ncclComm_t communicator;
    Message **received; /* by rank */
} Call;

typedef struct {
    MPI_Request request;
    const Call *call;
    int peer;
    const Message *incoming; /* NULL for one that is sent */
} Transfer;

typedef struct {
    Arena arena;
    LIST(Call) calls;
    LIST(Transfer) transfers;
    double began; /* 0 until its stream reaches it */
} Operation;

static Operation group;
static int group_depth;
static cudaStream_t communication_stream; /* of the work that is unfinished */
static int64_t unfinished_calls;

static const char *const names[] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend", "ncclRecv"};

static Label terms_text(Terms terms)
{
    Label label;
    snprintf(label.text, sizeof label.text, "%s of %zu in type %d", names[terms.kind], terms.count, (int)terms.type);
    return label;
}

static size_t bytes_of(Terms terms)
{
    if (terms.type != ncclFloat32 && terms.type != NCCL_BFLOAT16 && terms.type != ncclUint8)
        sim_fail("NCCL's type %d is not simulated", (int)terms.type);
    return terms.count * (terms.type == ncclFloat32 ? 4 : terms.type == NCCL_BFLOAT16 ? 2 : 1);
}

/* ---- Running an operation ---- */

static const char *part_for(const Call *call, int peer)
{
    return call->from + (call->terms.kind == REDUCE_SCATTER ? peer * bytes_of(call->terms) : 0);
}

static void post(Operation *operation, Call *call, int peer, bool sends)
{
    const size_t bytes = bytes_of(call->terms), size = sizeof(Message) + bytes;
    if (size > INT_MAX)
        sim_fail("a message of %zu bytes is not simulated", bytes);
    Message *message = (Message *)ARENA_NEW(&operation->arena, char, (int64_t)size);
    LIST_PUSH(&operation->arena, operation->transfers, (Transfer){.call = call, .peer = peer});
    Transfer *transfer = &operation->transfers.items[operation->transfers.count - 1];
    if (sends) {
        message->terms = call->terms;
        if (bytes > 0)
            sim_check(part_for(call, peer), bytes, SIM_READ, names[call->terms.kind]);
        memcpy(message->data, part_for(call, peer), bytes);
        MPI_Issend(message, (int)size, MPI_BYTE, peer, 0, call->communicator->mpi, &transfer->request);
    } else {
        transfer->incoming = call->received[peer] = message;
        MPI_Irecv(message, (int)size, MPI_BYTE, peer, 0, call->communicator->mpi, &transfer->request);
    }
}

static void begin(Operation *operation)
{
    operation->began = host_seconds();
    for (Call *call = operation->calls.items; call < operation->calls.items + operation->calls.count; call++) {
        call->received = ARENA_NEW(&operation->arena, Message *, call->communicator->size);
        if (call->terms.kind >= SEND)
            post(operation, call, call->peer, call->terms.kind == SEND);
        for (int peer = 0; peer < call->communicator->size && call->terms.kind < SEND; peer++) {
            post(operation, call, peer, false);
            post(operation, call, peer, true);
        }
    }
}

static bool is_done(Transfer *transfer)
{
    int done = 0;
    const bool fits = MPI_Test(&transfer->request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS;
    if (!transfer->incoming || (fits && !done))
        return done;
    const Terms own = transfer->call->terms, theirs = transfer->incoming->terms;
    if (!fits || theirs.kind != (own.kind == RECEIVE ? SEND : own.kind) || theirs.type != own.type ||
        theirs.count != own.count)
        sim_fail("the ranks disagree: %s meets member %d's %s", terms_text(own).text, transfer->peer,
                 fits ? terms_text(theirs).text : "longer message");
    return true;
}

/* NULL once there is none. */
static const Transfer *first_pending(Operation *operation)
{
    const Transfer *pending = NULL;
    for (int64_t i = operation->transfers.count - 1; i >= 0; i--)
        pending = is_done(&operation->transfers.items[i]) ? pending : &operation->transfers.items[i];
    return pending;
}

/* A ring passes partial sums on in their own type, so each is rounded. */
static void add_up(const Call *call)
{
    const DType dtype = call->terms.type == ncclFloat32 ? DTYPE_F32 : DTYPE_BF16;
    for (int64_t i = 0; i < (int64_t)call->terms.count; i++) {
        float sum = 0;
        for (int peer = 0; peer < call->communicator->size; peer++) {
            sum += (float)dtype_get(dtype, call->received[peer]->data, i);
            sum = dtype == DTYPE_F32 ? sum : bf16_to_float(bf16_from_float(sum));
        }
        if (dtype == DTYPE_F32)
            ((float *)call->to)[i] = sum;
        else
            ((uint16_t *)call->to)[i] = bf16_from_float(sum);
    }
}

static size_t result_bytes(const Call *call)
{
    const Kind kind = call->terms.kind;
    return bytes_of(call->terms) * (kind == SEND ? 0 : kind == ALL_GATHER ? call->communicator->size : 1);
}

static void deliver(const Call *call)
{
    const size_t bytes = bytes_of(call->terms);
    if (result_bytes(call) == 0)
        return;
    sim_check(call->to, result_bytes(call), SIM_WRITE, names[call->terms.kind]);
    if (call->terms.kind == RECEIVE)
        memcpy(call->to, call->received[call->peer]->data, bytes);
    else if (call->terms.kind == ALL_GATHER)
        for (int peer = 0; peer < call->communicator->size; peer++)
            memcpy(call->to + peer * bytes, call->received[peer]->data, bytes);
    else
        add_up(call);
}

static bool meet(Operation *operation)
{
    if (sim_setting("SIM_NETWORK_DOWN", 0))
        return false;
    if (operation->began == 0)
        begin(operation);
    for (const Transfer *pending; (pending = first_pending(operation)); usleep(50)) {
        const double waited = host_seconds() - operation->began;
        if (waited > (double)sim_setting("SIM_PATIENCE", 60))
            sim_fail("%s would wait for ever for member %d", terms_text(pending->call->terms).text, pending->peer);
        if (waited > MEETING_SECONDS)
            return false;
    }
    return true;
}

static bool advance(void *data, bool host_blocks)
{
    Operation *operation = data;
    const bool aborted = operation->calls.items[0].communicator->state == COMMUNICATOR_ABORTED;
    if (!aborted && host_blocks)
        sim_fail("the host blocks until other ranks come, and could not hear if one had failed");
    if (!aborted && !meet(operation))
        return false;
    for (const Call *call = operation->calls.items; call < operation->calls.items + operation->calls.count; call++) {
        if (!aborted)
            deliver(call);
        call->communicator->unfinished--;
        unfinished_calls--;
    }
    /* MPI may yet use the messages of an operation that was aborted. */
    if (!aborted || operation->began == 0)
        arena_free(&operation->arena);
    return true;
}

/* ---- Queueing ---- */

static size_t source_bytes(const Call *call)
{
    const Kind kind = call->terms.kind;
    return bytes_of(call->terms) * (kind == RECEIVE ? 0 : kind == REDUCE_SCATTER ? call->communicator->size : 1);
}

static bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes)
{
    return a_bytes > 0 && b_bytes > 0 && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static void check_overlaps(const Call *call)
{
    const Kind kind = call->terms.kind;
    const size_t own = call->communicator->rank * bytes_of(call->terms);
    if (overlap(call->from, source_bytes(call), call->to, result_bytes(call)) &&
        call->from + (kind == REDUCE_SCATTER ? own : 0) != call->to + (kind == ALL_GATHER ? own : 0))
        sim_fail("the buffers of %s overlap, but not as in place", names[kind]);
    for (const Call *other = group.calls.items; other < group.calls.items + group.calls.count; other++)
        if (overlap(call->to, result_bytes(call), other->to, result_bytes(other)) ||
            overlap(call->to, result_bytes(call), other->from, source_bytes(other)) ||
            overlap(call->from, source_bytes(call), other->to, result_bytes(other)))
            sim_fail("one call of a group writes what another uses");
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (--group_depth < 0)
        sim_fail("a group ends that never started");
    if (group_depth == 0 && group.calls.count > 0) {
        sim_enqueue_shared(communication_stream, advance, &group, sizeof group);
        group = (Operation){0};
    }
    return ncclSuccess;
}

static ncclResult_t add_call(Call call, cudaStream_t stream)
{
    communicator_check(call.communicator);
    if (call.peer < 0 || call.peer >= call.communicator->size)
        sim_fail("%s names member %d of %d", names[call.terms.kind], call.peer, call.communicator->size);
    if (unfinished_calls > 0 && stream != communication_stream)
        sim_fail("collectives on two streams have no order that all ranks share");
    check_overlaps(&call);
    if (sim_call_fails())
        return ncclInternalError;
    communication_stream = stream;
    call.communicator->unfinished++;
    unfinished_calls++;
    ncclGroupStart();
    LIST_PUSH(&group.arena, group.calls, call);
    return ncclGroupEnd();
}

static Terms sum_terms(Kind kind, ncclDataType_t type, size_t count, ncclRedOp_t op)
{
    if (op != ncclSum || type == ncclUint8)
        sim_fail("only sums of floats are simulated");
    return (Terms){kind, type, count};
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream)
{
    return add_call((Call){sum_terms(ALL_REDUCE, datatype, count, op), sendbuff, recvbuff, .communicator = comm},
                    stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    const Terms terms = sum_terms(REDUCE_SCATTER, datatype, recvcount, op);
    return add_call((Call){terms, sendbuff, recvbuff, .communicator = comm}, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    return add_call((Call){{ALL_GATHER, datatype, sendcount}, sendbuff, recvbuff, .communicator = comm}, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add_call((Call){{SEND, datatype, count}, .from = sendbuff, .peer = peer, .communicator = comm}, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add_call((Call){{RECEIVE, datatype, count}, .to = recvbuff, .peer = peer, .communicator = comm}, stream);
}
