/* The board's interrupts. Each is unhandled unless the program binds it. */
PROVIDE(TIMER1 = DefaultHandler);
PROVIDE(ETHERNET = DefaultHandler);
