/* MPICH yields in each empty poll, which hides the time of any transport. The race preloads this. */
int sched_yield(void) {
    return 0;
}
