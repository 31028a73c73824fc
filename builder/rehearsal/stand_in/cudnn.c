/* cuDNN, which here has one engine for any graph, and needs no workspace. */
#include <stdlib.h>
#include <string.h>

#include "builder/rehearsal/stand_in/stand_in.h"

enum {
    MOST_DIMENSIONS = 8
};

/* Of a tensor or a filter, or else of a recurrent network. Other kinds hold nothing. */
typedef struct {
    int type, rank, sizes[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
    int gates, biases, directions, layers, inputs, hidden, outputs;
} Descriptor;

STAND_IN(Status, dnn_create, Descriptor **descriptor)
{
    *descriptor = calloc(1, sizeof **descriptor);
    return SUCCESS;
}

STAND_IN(Status, dnn_set_tensor, Descriptor *tensor, int type, int rank, const int *sizes,
         const int *strides)
{
    *tensor = (Descriptor){ type, rank < MOST_DIMENSIONS ? rank : MOST_DIMENSIONS };
    memcpy(tensor->sizes, sizes, (size_t)tensor->rank * sizeof(int));
    if (strides)
        memcpy(tensor->strides, strides, (size_t)tensor->rank * sizeof(int));
    return SUCCESS;
}

STAND_IN(Status, dnn_get_tensor, const Descriptor *tensor, int wanted, int *type, int *rank,
         int *sizes, int *strides)
{
    size_t size = (size_t)(wanted < tensor->rank ? wanted : tensor->rank) * sizeof(int);
    *type = tensor->type;
    *rank = tensor->rank;
    memcpy(sizes, tensor->sizes, size);
    if (strides)
        memcpy(strides, tensor->strides, size);
    return SUCCESS;
}

STAND_IN(Status, dnn_set_filter, Descriptor *filter, int type, UNREAD, int rank, const int *sizes)
{
    return stand_in_dnn_set_tensor(filter, type, rank, sizes, NULL);
}

STAND_IN(Status, dnn_get_filter, const Descriptor *filter, int wanted, int *type, int *format,
         int *rank, int *sizes)
{
    *format = 0;
    return stand_in_dnn_get_tensor(filter, wanted, type, rank, sizes, NULL);
}

/* The size of a workspace or the like, whose place among the arguments is in the name. */

STAND_IN(Status, dnn_size_2, UNREAD, size_t *size)
{
    *size = 256; /* PyTorch takes an empty state of dropout for none */
    return SUCCESS;
}

STAND_IN(Status, dnn_size_6, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, size_t *size)
{
    *size = 0;
    return SUCCESS;
}

STAND_IN(Status, dnn_size_7, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, size_t *size)
{
    *size = 0;
    return SUCCESS;
}

STAND_IN(Status, dnn_size_9, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD,
         size_t *size)
{
    *size = 0;
    return SUCCESS;
}

STAND_IN(Status, dnn_size_11, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD,
         UNREAD, UNREAD, size_t *size)
{
    *size = 0;
    return SUCCESS;
}

static Status suggest_algorithm(int *count, void *results)
{
    enum {
        RESULT_SIZE = 48
    };
    memset(results, 0, RESULT_SIZE);
    *count = 1;
    return SUCCESS;
}

STAND_IN(Status, dnn_suggest, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, int *count,
         void *results)
{
    return suggest_algorithm(count, results);
}

STAND_IN(Status, dnn_measure, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD,
         UNREAD, int *count, void *results)
{
    return suggest_algorithm(count, results);
}

/* The graph API. */

STAND_IN(Status, dnn_create_part, UNUSED int type, void **descriptor)
{
    *descriptor = handle_new();
    return SUCCESS;
}

STAND_IN(Status, dnn_get_attribute, UNREAD, int name, int type, int64_t wanted, int64_t *count,
         void *values)
{
    enum {
        TYPE_INT64 = 3,
        TYPE_INT32 = 23,
        TYPE_CHAR = 24,
        SUGGESTIONS = 202,
        ENGINE = 300,
        ENGINE_CONFIG = 401,
        ENGINE_COUNT = 802,
    };
    /* The caller made the descriptors that it asks to have filled. Other lists are empty. */
    bool has_one = name == SUGGESTIONS || name == ENGINE || name == ENGINE_CONFIG ||
                   type == TYPE_INT64 || type == TYPE_INT32 || type == TYPE_CHAR;
    if (count)
        *count = has_one;
    if (values && wanted && type == TYPE_INT64)
        *(int64_t *)values = name == ENGINE_COUNT;
    else if (values && wanted && (type == TYPE_INT32 || type == TYPE_CHAR))
        memset(values, 0, type == TYPE_CHAR ? 1 : sizeof(int32_t));
    return SUCCESS;
}

/* Recurrent networks. PyTorch finds each of their weights in one buffer, and checks the sizes. */

STAND_IN(Status, dnn_set_network, Descriptor *network, UNREAD, int cell, int bias, int direction,
         UNREAD, int type, UNREAD, UNREAD, int inputs, int hidden, int projected, int layers)
{
    enum {
        LSTM = 2,
        GRU = 3
    };
    *network = (Descriptor){ type,
                             .gates = cell == LSTM  ? 4
                                      : cell == GRU ? 3
                                                    : 1,
                             .biases = bias != 0,
                             .directions = direction + 1,
                             .layers = layers,
                             .inputs = inputs,
                             .hidden = hidden,
                             .outputs = projected ?: hidden };
    return SUCCESS;
}

static size_t get_element_size(int type)
{
    return type == 0 ? sizeof(float) : type == 1 ? sizeof(double) : 2;
}

/* A layer has its gates' matrices for the input, those for the state, and perhaps a projection. */
static Descriptor describe_matrix(const Descriptor *network, int layer, int matrix)
{
    int rows = network->hidden, columns = network->outputs;
    if (matrix < network->gates)
        columns =
            layer < network->directions ? network->inputs : network->outputs * network->directions;
    if (matrix == 2 * network->gates) {
        rows = network->outputs == network->hidden ? 0 : network->outputs;
        columns = network->hidden;
    }
    return (Descriptor){ network->type, 3, { 1, rows, columns }, { rows * columns, columns, 1 } };
}

/* In elements. All the matrices come first, and then all the biases. */
static size_t locate_matrix(const Descriptor *network, int layer, int matrix)
{
    size_t offset = 0;
    int per_layer = 2 * network->gates + 1;
    for (int i = 0; i < layer * per_layer + matrix; i++)
        offset += (size_t)describe_matrix(network, i / per_layer, i % per_layer).strides[0];
    return offset;
}

static size_t locate_bias(const Descriptor *network, int layer, int bias)
{
    size_t before = (size_t)network->biases * (size_t)(layer * 2 * network->gates + bias);
    return locate_matrix(network, network->layers * network->directions, 0) +
           before * (size_t)network->hidden;
}

STAND_IN(Status, dnn_size_weights, UNREAD, const Descriptor *network, size_t *size)
{
    *size = locate_bias(network, network->layers * network->directions, 0) *
            get_element_size(network->type);
    return SUCCESS;
}

STAND_IN(Status, dnn_find_weights, UNREAD, const Descriptor *network, int layer, UNREAD,
         char *weights, int index, Descriptor *matrix, void **matrix_at, Descriptor *bias,
         void **bias_at)
{
    size_t element = get_element_size(network->type);
    bool has_bias = network->biases && index < 2 * network->gates;
    if (matrix)
        *matrix = describe_matrix(network, layer, index);
    if (matrix_at)
        *matrix_at = weights + locate_matrix(network, layer, index) * element;
    if (bias)
        *bias = (Descriptor){ network->type, has_bias ? 3 : 0, { 1, network->hidden, 1 } };
    if (bias_at)
        *bias_at = has_bias ? weights + locate_bias(network, layer, index) * element : NULL;
    return SUCCESS;
}

STAND_IN(Status, dnn_size_network, UNREAD, UNREAD, UNREAD, UNREAD, size_t *workspace,
         size_t *reserve)
{
    if (workspace)
        *workspace = 0;
    if (reserve)
        *reserve = 0;
    return SUCCESS;
}
