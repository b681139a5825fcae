/* fi_atomic(3): every operation on every type, against the manual's pseudo-code. */
#include "support.h"
#include <complex.h>

/* Each of the target, the operand and the value to compare takes each of four values. */
enum { ELEMENTS = 64, WIDEST = 16 };
enum family { UPDATE, FETCH, COMPARE };

#define COMMON \
    case FI_SUM: *t += o; break; \
    case FI_PROD: *t *= o; break; \
    case FI_LOR: *t = *t || o; break; \
    case FI_LAND: *t = *t && o; break; \
    case FI_LXOR: *t = (*t && !o) || (!*t && o); break; \
    case FI_ATOMIC_READ: break; \
    case FI_ATOMIC_WRITE: *t = o; break; \
    case FI_CSWAP: *t = c == *t ? o : *t; break; \
    case FI_CSWAP_NE: *t = c != *t ? o : *t; break;
#define ORDERED \
    COMMON \
    case FI_MIN: *t = o < *t ? o : *t; break; \
    case FI_MAX: *t = o > *t ? o : *t; break; \
    case FI_CSWAP_LE: *t = c <= *t ? o : *t; break; \
    case FI_CSWAP_LT: *t = c < *t ? o : *t; break; \
    case FI_CSWAP_GE: *t = c >= *t ? o : *t; break; \
    case FI_CSWAP_GT: *t = c > *t ? o : *t; break;
#define INTEGER \
    ORDERED \
    case FI_BOR: *t |= o; break; \
    case FI_BAND: *t &= o; break; \
    case FI_BXOR: *t ^= o; break; \
    case FI_MSWAP: *t = (o & c) | (*t & ~c); break;

/* Defines a function that fills the arrays, and gives an element's size, or 0 if there is no such operation. */
#define MODEL(datatype, type, cases, third) \
    static size_t model_##datatype(int op, void *before, void *operands, void *compared, void *after) { \
        const type values[] = {0, 7, third, (type)-3}; \
        for (int at = 0; at < ELEMENTS; at++) { \
            type *t = (type *)after + at; \
            type o = ((type *)operands)[at] = values[at / 4 % 4]; \
            type c = ((type *)compared)[at] = values[at / 16]; \
            *t = ((type *)before)[at] = values[at % 4]; \
            switch (op) { \
                cases \
            default: return 0; \
            } \
        } \
        return sizeof(type); \
    }
#define TYPES(X) \
    X(FI_INT8, int8_t, INTEGER, 100) \
    X(FI_UINT8, uint8_t, INTEGER, 100) \
    X(FI_INT16, int16_t, INTEGER, 30000) \
    X(FI_UINT16, uint16_t, INTEGER, 30000) \
    X(FI_INT32, int32_t, INTEGER, INT32_MAX) \
    X(FI_UINT32, uint32_t, INTEGER, INT32_MAX) \
    X(FI_INT64, int64_t, INTEGER, INT64_MAX) \
    X(FI_UINT64, uint64_t, INTEGER, INT64_MAX) \
    X(FI_INT128, __int128, INTEGER, (__int128)5 << 100) \
    X(FI_UINT128, unsigned __int128, INTEGER, (__int128)5 << 100) \
    X(FI_FLOAT, float, ORDERED, 2.5) \
    X(FI_DOUBLE, double, ORDERED, 2.5) \
    X(FI_FLOAT_COMPLEX, float complex, COMMON, 7 + 2 * I) \
    X(FI_DOUBLE_COMPLEX, double complex, COMMON, 7 + 2 * I)
TYPES(MODEL)

typedef size_t model(int, void *, void *, void *, void *);

static void check(int datatype, model *apply, int op, enum family family, char *target, uint64_t key, int offset) {
    static _Alignas(WIDEST) char before[ELEMENTS * WIDEST], operands[sizeof before], compared[sizeof before],
        after[sizeof before], results[sizeof before];
    size_t width = apply(op, before, operands, compared, after), len = width * ELEMENTS, most;
    int suits = (family == COMPARE) == (op >= FI_CSWAP) && !(family == UPDATE && op == FI_ATOMIC_READ);
    int status = family == UPDATE  ? fi_atomicvalid(a.ep, datatype, op, &most)
                 : family == FETCH ? fi_fetch_atomicvalid(a.ep, datatype, op, &most)
                                   : fi_compare_atomicvalid(a.ep, datatype, op, &most);
    EQUAL(status, width && suits ? 0 : -FI_EOPNOTSUPP);
    if (status != 0)
        return;
    CHECK(most >= ELEMENTS);
    memcpy(target + offset, before, len);
    memset(results, 0x55, len);
    if (family == UPDATE)
        POST(fi_atomic(a.ep, operands, ELEMENTS, NULL, a.peer, offset, key, datatype, op, CONTEXT(1)));
    else if (family == FETCH)
        POST(fi_fetch_atomic(a.ep, operands, ELEMENTS, NULL, results, NULL, a.peer, offset, key, datatype, op, CONTEXT(1)));
    else
        POST(fi_compare_atomic(a.ep, operands, ELEMENTS, NULL, compared, NULL, results, NULL, a.peer, offset, key,
                               datatype, op, CONTEXT(1)));
    EQUAL(DONE(&a, 1).flags, FI_ATOMIC | (family == UPDATE ? FI_WRITE : FI_READ));
    if (memcmp(target + offset, after, len) || (family != UPDATE && memcmp(results, before, len))) {
        fprintf(stderr, "type %d, operation %d, family %d, offset %d differs from the model\n", datatype, op, family, offset);
        _exit(1);
    }
}

static void every_operation_and_type(void) {
    static _Alignas(WIDEST) char target[ELEMENTS * WIDEST + 1];
    open_pair(hints_for(FI_ATOMIC));
    uint64_t key = fi_mr_key(expose(target, sizeof target, FI_REMOTE_READ | FI_REMOTE_WRITE));
#define CHECK_TYPE(datatype, ...) check(datatype, model_##datatype, op, family, target, key, offset);
    for (int op = FI_MIN; op <= FI_MSWAP; op++)
        for (int family = UPDATE; family <= COMPARE; family++)
            for (int offset = 0; offset < 2; offset++) {
                TYPES(CHECK_TYPE)
            }
}

static void order_limits_and_rights(void) {
    static uint64_t target[4096], operands[4096], results[4096], constant = 5;
    struct fi_atomic_attr attr;
    open_pair(hints_for(FI_ATOMIC));
    uint64_t key = fi_mr_key(expose(target, sizeof target, FI_REMOTE_READ | FI_REMOTE_WRITE));
    uint64_t read_only = fi_mr_key(expose(&constant, 8, FI_REMOTE_READ));
    EQUAL(fi_query_atomic(domain, FI_LONG_DOUBLE, FI_SUM, &attr, 0), -FI_EOPNOTSUPP);
    OK(fi_query_atomic(domain, FI_UINT64, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
    CHECK(attr.size == 8 && attr.count < COUNT(target));
    EQUAL(fi_atomic(a.ep, operands, attr.count + 1, NULL, a.peer, 0, key, FI_UINT64, FI_SUM, NULL), -FI_EMSGSIZE);

    /* The longest atomic is neither overtaken by a short one, nor overtakes it. */
    for (uint64_t value = 1; value <= 100; value++)
        POST(fi_inject_atomic(a.ep, &value, 1, a.peer, 0, key, FI_UINT64, FI_SUM));
    static uint64_t compared[4096] = {5050};
    operands[0] = 9;
    POST(fi_compare_atomic(a.ep, operands, attr.count, NULL, compared, NULL, results, NULL, a.peer, 0, key,
                           FI_UINT64, FI_CSWAP, CONTEXT(1)));
    POST(fi_atomic(a.ep, &constant, 1, NULL, a.peer, 0, key, FI_UINT64, FI_PROD, CONTEXT(1)));
    DONE(&a, 1);
    DONE(&a, 1);
    EQUAL(results[0], 5050);
    EQUAL(target[0], 45);

    POST(fi_atomic(a.ep, operands, 1, NULL, a.peer, 0, read_only, FI_UINT64, FI_SUM, CONTEXT(2)));
    FAILED(&a, 2, FI_EACCES);
    POST(fi_atomic(a.ep, operands, 1, NULL, a.peer, sizeof target - 4, key, FI_UINT64, FI_SUM, CONTEXT(3)));
    FAILED(&a, 3, FI_EACCES);
    POST(fi_atomic(a.ep, operands, 1, NULL, a.peer, 0, ~key, FI_UINT64, FI_SUM, CONTEXT(4)));
    FAILED(&a, 4, FI_ENOKEY);
    POST(fi_fetch_atomic(a.ep, NULL, 1, NULL, results, NULL, a.peer, 0, read_only, FI_UINT64, FI_ATOMIC_READ, CONTEXT(5)));
    DONE(&a, 5);
    EQUAL(results[0], 5);
}

int main(void) {
    RUN(every_operation_and_type);
    RUN(order_limits_and_rights);
    return failures;
}
