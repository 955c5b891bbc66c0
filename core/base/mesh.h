/* The mesh: how a job's ranks are arranged, as pipeline x replica x shard x tensor. The last axis runs fastest, so the
 * ranks that talk most are neighbours, and share a machine. */
#pragma once

typedef enum {
    AXIS_TENSOR,
    AXIS_SHARD,   /* data-parallel ranks that share out one copy of the state */
    AXIS_REPLICA, /* data-parallel ranks that hold the same */
    AXIS_PIPELINE,
    AXIS_DATA, /* shard and replica together */
    AXIS_ALL,
    AXIS_COUNT
} Axis;

static inline const char *mesh_axis_name(Axis axis)
{
    static const char *const names[AXIS_COUNT] = {"tensor", "shard", "replica", "pipeline", "data", "all"};
    return names[axis];
}

typedef struct {
    int size[AXIS_PIPELINE + 1];
    int rank; /* whose view of it this is */
} Mesh;

#define LONE_MESH ((Mesh){{1, 1, 1, 1}, 0})

/* The ranks that differ from this one along an axis only. */
typedef struct {
    Axis axis;
    int size, index; /* `index` is this rank's */
    int first, stride;
} Group;

static inline Group mesh_group(const Mesh *mesh, Axis axis)
{
    const int lowest = axis == AXIS_DATA ? AXIS_SHARD : axis == AXIS_ALL ? AXIS_TENSOR : axis;
    const int highest = axis == AXIS_DATA ? AXIS_REPLICA : axis == AXIS_ALL ? AXIS_PIPELINE : axis;
    Group group = {axis, 1, 0, 0, 1};
    for (int a = 0; a <= highest; a++)
        *(a < lowest ? &group.stride : &group.size) *= mesh->size[a];
    group.index = mesh->rank / group.stride % group.size;
    group.first = mesh->rank - group.index * group.stride;
    return group;
}

static inline int group_rank(const Group *group, int index)
{
    return group->first + index * group->stride;
}
