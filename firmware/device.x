/* cortex-m-rt includes this file for the names of interrupt handlers. There are none. */
