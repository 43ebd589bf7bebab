/* The exception vectors, as assembler macros and their uses. Only traps.c includes this.

   QEMU's core has 32 registers where Espressif's have 64, so its windows spill more often. Those
   instructions are not counted. */
__asm__(".pushsection .vectors, \"ax\", @progbits\n"
        ".global trap_vectors\n"
        "trap_vectors:\n"
        /* A frame's a0 to a3 lie below its callee's stack pointer. Its other registers lie below
           those of its own caller. */
        ".macro move_four move, first, second, third, fourth, base, at\n"
        "\\move \\first, \\base, \\at\n \\move \\second, \\base, \\at + 4\n"
        "\\move \\third, \\base, \\at + 8\n \\move \\fourth, \\base, \\at + 12\n"
        ".endm\n"

        ".org 0x000\n move_four s32e, a0, a1, a2, a3, a5, -16\n rfwo\n"
        ".org 0x040\n move_four l32e, a0, a1, a2, a3, a5, -16\n rfwu\n"

        ".org 0x080\n move_four s32e, a0, a1, a2, a3, a9, -16\n l32e a0, a1, -12\n"
        "move_four s32e, a4, a5, a6, a7, a0, -32\n rfwo\n"
        ".org 0x0c0\n move_four l32e, a0, a1, a2, a3, a9, -16\n l32e a7, a1, -12\n"
        "move_four l32e, a4, a5, a6, a7, a7, -32\n rfwu\n"

        /* No compiler calls with a window of 12, so those vectors hold illegal instructions. */

        /* When ICOUNT is full, the debug exception starts it again. */
        ".org 0x280\n"
        "wsr a2, excsave6\n movi a2, 0\n wsr a2, icount\n rsr a2, excsave6\n rfi 6\n"

        /* EXCSAVE1 points at the `struct trap`, which has the handler's stack below it. */
        ".org 0x300\n"
        "xsr a1, excsave1\n s32i a0, a1, 0\n j 1f\n"

        /* A trap inside a handler ends the emulator with status 3. */
        ".org 0x3c0\n"
        "movi a2, 1\n movi a3, 3\n .byte 0x00, 0x51, 0x00\n"

        ".org 0x400\n"
        "1:\n"
        ".irp n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n s32i a\\n, a1, 4 * \\n\n .endr\n"
        "rsr a0, excsave1\n s32i a0, a1, 4\n rsr a0, sar\n s32i a0, a1, 64\n"
        "l32i a0, a1, 68\n callx0 a0\n"
        "l32i a0, a1, 64\n wsr a0, sar\n"
        ".irp n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n l32i a\\n, a1, 4 * \\n\n .endr\n"
        "l32i a0, a1, 0\n xsr a1, excsave1\n rfe\n"

        /* The program is sent here to have its window widened to a7, a11 or a15. */
        ".global trap_widen\n"
        "trap_widen:\n"
        ".irp n, 7, 11, 15\n or a\\n, a\\n, a\\n\n .byte 0, 0, 0\n .endr\n"
        ".popsection");
