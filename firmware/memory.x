/* The part of the MPS2 board that a mid-range Cortex-M4 would have. */
MEMORY
{
    FLASH : ORIGIN = 0x00000000, LENGTH = 512K
    RAM   : ORIGIN = 0x20000000, LENGTH = 256K
}
