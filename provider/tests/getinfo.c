/* fi_getinfo(3): what is offered for which hints. */
#include "support.h"

#define REFUSED(change) \
    do { \
        struct fi_info *hints = hints_for(FI_TAGGED); \
        hints->change; \
        equal(fi_getinfo(VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA, #change, __FILE__, __LINE__); \
        fi_freeinfo(hints); \
    } while (0)

static void no_hints_give_everything(void) {
    uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV |
                    FI_SOURCE | FI_LOCAL_COMM | FI_REMOTE_COMM;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, NULL, &info));
    OK(strcmp(info->fabric_attr->prov_name, "rclink"));
    OK(strcmp(info->domain_attr->name, "lo"));
    EQUAL(info->caps & caps, caps);
    EQUAL(info->mode, 0);
    EQUAL(info->ep_attr->type, FI_EP_RDM);
    EQUAL(info->ep_attr->mem_tag_format >> 62, 1);
    EQUAL(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
    EQUAL(info->domain_attr->cq_data_size, 4);
    CHECK(info->tx_attr->msg_order & FI_ORDER_SAS);
    CHECK(info->src_addrlen <= 64);
    struct fi_info *again;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, info, &again));
    EQUAL(again->caps, info->caps);
}

static void hints_narrow_the_offer(void) {
    struct fi_info *hints = hints_for(FI_TAGGED | FI_SEND);
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->tx_attr->size = 20000;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &info));
    EQUAL(info->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_DIRECTED_RECV), hints->caps);
    EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
    EQUAL(info->domain_attr->mr_mode, 0);
    EQUAL(info->tx_attr->op_flags, FI_DELIVERY_COMPLETE);
    CHECK(info->tx_attr->size >= 20000);
}

static void what_is_lacking_is_refused(void) {
    REFUSED(caps |= FI_HMEM);
    REFUSED(caps |= FI_COLLECTIVE);
    REFUSED(caps |= FI_TRIGGER);
    REFUSED(addr_format = FI_SOCKADDR_IB);
    REFUSED(ep_attr->type = FI_EP_MSG);
    REFUSED(ep_attr->type = FI_EP_DGRAM);
    REFUSED(ep_attr->mem_tag_format = ~0ull);
    REFUSED(ep_attr->tx_ctx_cnt = 2);
    REFUSED(tx_attr->inject_size = 1 << 30);
    REFUSED(tx_attr->iov_limit = 1000);
    REFUSED(tx_attr->msg_order = FI_ORDER_SAW);
    REFUSED(domain_attr->data_progress = FI_PROGRESS_AUTO);
    REFUSED(domain_attr->cq_data_size = 8);
    REFUSED(domain_attr->name = strdup("no such one"));
    REFUSED(fabric_attr->name = strdup("no such one"));
    REFUSED(caps = FI_RMA; hints->domain_attr->mr_mode = 0);
    REFUSED(caps = FI_ATOMIC; hints->domain_attr->mr_mode = FI_MR_ALLOCATED);
}

int main(void) {
    RUN(no_hints_give_everything);
    RUN(hints_narrow_the_offer);
    RUN(what_is_lacking_is_refused);
    return failures;
}
