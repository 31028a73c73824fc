/* Fetches one file by its URL. */
#pragma once

#include "registry/http.h"

/* Writes it to `sink`, and finishes that. */
bool download_url(const Network *network, const char *url, Sink *sink, GError **error);

/* Sends a request to an address that the user chose, with retries. Fails unless it succeeds. */
bool download_send(HttpClient *client, const HttpRequest *request, HttpResponse *response,
                   GError **error);
