/* A plug-in for QEMU's user mode that counts the program's instructions.
 *
 * Whenever a system call's first argument is MARK_DESCRIPTOR, it adds the count so far to
 * marks.bin. Distributions do not ship QEMU's header, so what this uses is declared here. */
#include <stdint.h>
#include <stdio.h>

typedef uint64_t plugin_id;
struct block;

size_t qemu_plugin_tb_n_insns(const struct block *);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t number, uint64_t first));

enum { READS_NO_REGISTERS = 0 };

int qemu_plugin_version = API_VERSION;

static uint64_t instructions;
static FILE *marks;

static void block_runs(unsigned core, void *length)
{
    instructions += (uintptr_t)length;
}

static void block_is_translated(plugin_id id, struct block *block)
{
    void *const length = (void *)qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_cb(block, block_runs, READS_NO_REGISTERS, length);
}

/* A system call ends its block, so the count is exact. QEMU passes seven more arguments. */
static void system_is_called(plugin_id id, unsigned core, int64_t number, uint64_t first)
{
    if ((int32_t)first == MARK_DESCRIPTOR) {
        fwrite(&instructions, sizeof instructions, 1, marks);
        /* QEMU ends with _exit, which flushes nothing. */
        fflush(marks);
    }
}

int qemu_plugin_install(plugin_id id, const void *about_qemu, int argc, char **argv)
{
    marks = fopen("marks.bin", "wb");
    qemu_plugin_register_vcpu_tb_trans_cb(id, block_is_translated);
    qemu_plugin_register_vcpu_syscall_cb(id, system_is_called);
    return marks == NULL;
}
