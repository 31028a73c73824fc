/* Streams, events and graphs, on which all work is done at once. */
#include <stdatomic.h>
#include <stdlib.h>

#include "builder/rehearsal/stand_in/stand_in.h"

STAND_IN(Status, create, void **handle)
{
    *handle = handle_new();
    return SUCCESS;
}

STAND_IN(Status, destroy, void *allocated)
{
    free(allocated);
    return SUCCESS;
}

/* For answers whose default is zero. The number is that of the argument. */

STAND_IN(Status, zero_1, int *answer)
{
    *answer = 0;
    return SUCCESS;
}

STAND_IN(Status, zero_2, UNREAD, int *answer)
{
    *answer = 0;
    return SUCCESS;
}

STAND_IN(Status, null_2, UNREAD, void **answer)
{
    *answer = NULL;
    return SUCCESS;
}

STAND_IN(Status, get_limit, size_t *limit)
{
    *limit = 8 << 20;
    return SUCCESS;
}

STAND_IN(Status, get_priorities, int *least, int *greatest)
{
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return SUCCESS;
}

/* Not zero, by which programs divide. */
STAND_IN(Status, get_elapsed_time, float *milliseconds)
{
    note_read("the time between two events");
    *milliseconds = 1;
    return SUCCESS;
}

STAND_IN(Status, run_on_host, UNREAD, void (*function)(void *), void *data)
{
    function(data);
    return SUCCESS;
}

STAND_IN(Status, run_callback, void *stream, void (*function)(void *, Status, void *), void *data)
{
    function(stream, SUCCESS, data);
    return SUCCESS;
}

/* Streams join a capture by waiting on its events, so all but the default one count as in it. */
static void *_Atomic captured_graph;

STAND_IN(Status, begin_capture, void)
{
    captured_graph = handle_new();
    return SUCCESS;
}

STAND_IN(Status, begin_capture_to, UNREAD, void *graph)
{
    captured_graph = graph;
    return SUCCESS;
}

STAND_IN(Status, end_capture, UNREAD, void **graph)
{
    *graph = atomic_exchange(&captured_graph, NULL);
    return SUCCESS;
}

STAND_IN(Status, is_capturing, void *stream, int *status)
{
    *status = stream && captured_graph;
    return SUCCESS;
}

STAND_IN(Status, get_capture_11, void *stream, int *status, void **id)
{
    if (id)
        *id = captured_graph;
    return stand_in_is_capturing(stream, status);
}

STAND_IN(Status, get_capture_12, void *stream, int *status, void **id, void **graph, void **nodes,
         size_t *count)
{
    if (graph)
        *graph = captured_graph;
    if (nodes)
        *nodes = NULL;
    if (count)
        *count = 0;
    return stand_in_get_capture_11(stream, status, id);
}

STAND_IN(Status, get_capture_13, void *stream, int *status, void **id, void **graph, void **nodes,
         void **edges, size_t *count)
{
    if (edges)
        *edges = NULL;
    return stand_in_get_capture_12(stream, status, id, graph, nodes, count);
}

/* PyTorch warns of a graph that has none. */
STAND_IN(Status, get_graph_nodes, UNREAD, void **nodes, size_t *count)
{
    if (nodes && *count)
        *nodes = handle_new();
    *count = 1;
    return SUCCESS;
}
