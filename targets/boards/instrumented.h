/* What code calls under a firmware's stack protector, function tracing or coverage counting. */
#define HOOK __attribute__((used, no_instrument_function)) void

__attribute__((used)) uintptr_t __stack_chk_guard = 0x5AFEC0DEu;

HOOK __stack_chk_fail(void)
{
    board_fail("the stack protector found its canary overwritten");
}

HOOK __cyg_profile_func_enter(void *function, void *caller)
{
    (void)function, (void)caller;
}

HOOK __cyg_profile_func_exit(void *function, void *caller)
{
    (void)function, (void)caller;
}

/* With these, neither compiler's coverage library is linked. They need files and a heap. */
#define IGNORED(name) \
    HOOK name(void)   \
    {                 \
    }
#ifdef __clang__
IGNORED(llvm_gcov_init)
IGNORED(llvm_gcda_start_file)
IGNORED(llvm_gcda_emit_function)
IGNORED(llvm_gcda_emit_arcs)
IGNORED(llvm_gcda_summary_info)
IGNORED(llvm_gcda_end_file)
#else
IGNORED(__gcov_init)
IGNORED(__gcov_exit)
IGNORED(__gcov_merge_add)
#endif
