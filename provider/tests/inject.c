/* Injects, whose buffers are free when their calls return. */
#include "support.h"

static void the_buffer_is_free_at_once(void) {
    open_pair(hints_for(FI_TAGGED));
    size_t len = info->tx_attr->inject_size;
    char *got = malloc(len);
    EQUAL(fi_tinject(a.ep, pattern(len + 1, 0), len + 1, a.peer, 0), -FI_EMSGSIZE);
    for (int has_entry = 0; has_entry < 2; has_entry++) {
        char *sent = pattern(len, has_entry);
        POST(has_entry ? send_with(&a, sent, len, 0, 1, FI_INJECT | FI_TRANSMIT_COMPLETE)
                       : fi_tinjectdata(a.ep, sent, len, 9, a.peer, 0));
        memset(sent, 0, len);
        POST(receive_with(&b, got, len, 0, 2, 0));
        EQUAL(DONE(&b, 2).data, has_entry ? 0 : 9);
        OK(memcmp(got, pattern(len, has_entry), len));
    }
    DONE(&a, 1);
    CHECK(is_quiet(&a));
}

/* The sender is held up once the receiver's budget is spent, and goes on as that receives. */
static void a_flood_past_the_budget_arrives_in_order(void) {
    enum { MESSAGES = 6000 };
    int message[256] = {0}, got[256], received = 0, refusals = 0;
    setenv("RCLINK_MEMORY_BUDGET", "1048576", 1);
    open_pair(hints_for(FI_TAGGED));
    POST(fi_tinject(a.ep, message, sizeof message, a.peer, 0));
    message[0] = 1;
    while (received < MESSAGES) {
        if (message[0] < MESSAGES) {
            ssize_t status = fi_tinject(a.ep, message, sizeof message, a.peer, 0);
            if (status == 0) {
                message[0]++;
                continue;
            }
            EQUAL(status, -FI_EAGAIN);
            progress();
            if (++refusals % 1000 != 0)
                continue;
        }
        for (; received < message[0]; received++) {
            POST(receive_with(&b, got, sizeof got, 0, 1, 0));
            EQUAL(DONE(&b, 1).len, sizeof got);
            EQUAL(got[0], received);
        }
    }
    CHECK(refusals >= 1000);
    CHECK(is_quiet(&a));
}

int main(void) {
    RUN(the_buffer_is_free_at_once);
    RUN(a_flood_past_the_budget_arrives_in_order);
    return failures;
}
