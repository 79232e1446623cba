// A client of the transfer service in plain C, with libfabric and no Belay.
//
//   example_fabric_target [PROVIDER [ADDRESS]] | example_fabric_server [PROVIDER [ADDRESS]]
//
// It prints its advertisement, and serves transfers until whoever reads that has gone.
#define _GNU_SOURCE
#include <inttypes.h>
#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static char memory[64 << 20];

static void check(int status, const char* call) {
    if (status == 0) return;
    fprintf(stderr, "%s: %s\n", call, fi_strerror(-status));
    exit(1);
}

int main(int argc, char** argv) {
    struct fi_info *hints = fi_allocinfo(), *info;
    const char* provider = argc > 1 ? argv[1] : "tcp";
    hints->fabric_attr->prov_name = strdup(provider);
    hints->ep_attr->type = FI_EP_RDM;
    hints->caps = FI_RMA | FI_REMOTE_READ | FI_REMOTE_WRITE;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    // EFA uses its device's RDMA from version 1.18 of the API. Like Slingshot, it has no IP addresses.
    const uint32_t version = fi_version() < FI_VERSION(1, 18) ? fi_version() : FI_VERSION(1, 18);
    const int is_efa = strcmp(provider, "efa") == 0;
    if (is_efa || strcmp(provider, "cxi") == 0) {
        CHECK(fi_getinfo(version, NULL, NULL, 0, hints, &info));
    } else {
        CHECK(fi_getinfo(version, argc > 2 ? argv[2] : "127.0.0.1", "0", FI_SOURCE, hints, &info));
    }

    struct fid_fabric* fabric;
    struct fid_domain* domain;
    struct fid_av* peers;
    struct fid_cq* queue;
    struct fid_ep* endpoint;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &peers, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &queue, NULL));
    CHECK(fi_endpoint(domain, info, &endpoint, NULL));
    CHECK(fi_ep_bind(endpoint, &peers->fid, 0));
    CHECK(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
    // Without an event queue, EFA aborts the process on an error that belongs to no operation.
    struct fid_eq* events = NULL;
    if (is_efa) {
        CHECK(fi_eq_open(fabric, &(struct fi_eq_attr){0}, &events, NULL));
        CHECK(fi_ep_bind(endpoint, &events->fid, 0));
    }
    CHECK(fi_enable(endpoint));

    struct fid_mr* region;
    const uint64_t requested_key = 0;
    strcpy(memory, "hello from C");
    CHECK(fi_mr_reg(domain, memory, sizeof memory, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, requested_key, 0,
                    &region, NULL));
    const int region_is_bound = (info->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
    if (region_is_bound) {
        CHECK(fi_mr_bind(region, &endpoint->fid, 0));
        CHECK(fi_mr_enable(region));
    }

    unsigned char name[FI_NAME_MAX];
    size_t name_size = sizeof name;
    CHECK(fi_getname(&endpoint->fid, name, &name_size));
    for (size_t i = 0; i < name_size; ++i) printf("%02x", name[i]);
    const uintptr_t remote_address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
    printf(" %" PRIu64 " %" PRIuPTR "\n", fi_mr_key(region), remote_address);
    fflush(stdout);

    // Nothing arrives on the queue, but reading it is what moves the bytes on a software provider.
    struct pollfd reader = {.fd = STDOUT_FILENO};
    while (ppoll(&reader, 1, &(struct timespec){.tv_nsec = 100000}, NULL) <= 0) {
        struct fi_cq_entry entry;
        if (fi_cq_read(queue, &entry, 1) == -FI_EAVAIL) fi_cq_readerr(queue, &(struct fi_cq_err_entry){0}, 0);
    }

    // Only closing the endpoint stops transfers, so that comes before any other use of the memory.
    if (region_is_bound) CHECK(fi_close(&region->fid));  // or the endpoint refuses to close
    CHECK(fi_close(&endpoint->fid));
    fprintf(stderr, "the client's memory holds: %.64s\n", memory);

    if (!region_is_bound) CHECK(fi_close(&region->fid));
    if (events != NULL) CHECK(fi_close(&events->fid));
    CHECK(fi_close(&queue->fid));
    CHECK(fi_close(&peers->fid));
    CHECK(fi_close(&domain->fid));
    CHECK(fi_close(&fabric->fid));
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return 0;
}
