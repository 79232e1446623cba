// A UCP program that knows nothing of Belay. It connects to PORT on 127.0.0.1, and then:
//
//     plain_ucp_peer target PORT      sends an offer of its memory, waits for a word, and sends the memory
//     plain_ucp_peer initiator PORT   waits for an offer, gets that memory, puts it back inverted, and says
//     so
//
// An offer is a tagged message: the address and the size of the memory, in 8 bytes each, and the packed key.
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { offer_tag = 1, done_tag = 2, contents_tag = 3, memory_size = 300000 };

struct Offer {
    uint64_t address, size;
    char key[1024];
};

static const ucp_request_param_t no_options;
static unsigned char memory[memory_size];
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;

static void check(ucs_status_t status, const char* action) {
    if (status == UCS_OK) return;
    fprintf(stderr, "cannot %s: %s\n", action, ucs_status_string(status));
    exit(1);
}

static void finish(ucs_status_ptr_t request, const char* action) {
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
        ucp_request_free(request);
    }
    check(status, action);
}

static void on_error(void* argument, ucp_ep_h failed, ucs_status_t status) {
    (void)argument;
    (void)failed;
    check(status, "stay connected");
}

static void connect_to(uint16_t port) {
    const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                   .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    check(ucp_init(&features, NULL, &context), "start UCX");
    const ucp_worker_params_t defaults = {0};
    check(ucp_worker_create(context, &defaults, &worker), "make a worker");

    const struct sockaddr_in server = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const ucp_ep_params_t parameters = {
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = {(const struct sockaddr*)&server, sizeof server},
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_error, NULL}};
    check(ucp_ep_create(worker, &parameters, &endpoint), "connect");
}

static void be_target(void) {
    for (size_t i = 0; i < memory_size; ++i) memory[i] = (unsigned char)(i % 251);
    const ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = memory,
        .length = memory_size};
    ucp_mem_h registration = NULL;
    check(ucp_mem_map(context, &parameters, &registration), "register memory");
    void* key = NULL;
    size_t key_size = 0;
    check(ucp_rkey_pack(context, registration, &key, &key_size), "pack the key");

    struct Offer offer = {.address = (uintptr_t)memory, .size = memory_size};
    check(key_size <= sizeof offer.key ? UCS_OK : UCS_ERR_EXCEEDS_LIMIT, "fit the key in");
    memcpy(offer.key, key, key_size);
    ucp_rkey_buffer_release(key);
    finish(ucp_tag_send_nbx(endpoint, &offer, offsetof(struct Offer, key) + key_size, offer_tag, &no_options),
           "send the offer");
    finish(ucp_tag_recv_nbx(worker, NULL, 0, done_tag, UINT64_MAX, &no_options), "hear that it is done");
    finish(ucp_tag_send_nbx(endpoint, memory, memory_size, contents_tag, &no_options), "send the memory");
    check(ucp_mem_unmap(context, registration), "deregister memory");
}

static void be_initiator(void) {
    struct Offer offer = {0};
    finish(ucp_tag_recv_nbx(worker, &offer, sizeof offer, offer_tag, UINT64_MAX, &no_options),
           "get an offer");
    check(offer.size <= memory_size ? UCS_OK : UCS_ERR_EXCEEDS_LIMIT, "fit the memory in");
    ucp_rkey_h key = NULL;
    check(ucp_ep_rkey_unpack(endpoint, offer.key, &key), "unpack the key");

    finish(ucp_get_nbx(endpoint, memory, offer.size, offer.address, key, &no_options), "get");
    for (size_t i = 0; i < offer.size; ++i) memory[i] = (unsigned char)~memory[i];
    finish(ucp_put_nbx(endpoint, memory, offer.size, offer.address, key, &no_options), "put");
    finish(ucp_ep_flush_nbx(endpoint, &no_options), "flush");
    ucp_rkey_destroy(key);
    finish(ucp_tag_send_nbx(endpoint, NULL, 0, done_tag, &no_options), "say that it is done");
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fputs("usage: plain_ucp_peer target|initiator PORT\n", stderr);
        return 2;
    }
    connect_to((uint16_t)strtoul(argv[2], NULL, 10));
    strcmp(argv[1], "target") == 0 ? be_target() : be_initiator();
    finish(ucp_ep_close_nbx(endpoint, &no_options), "close");
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return 0;
}
