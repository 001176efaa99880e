// A function that only picks another, and jumps to it with the caller's arguments and return address in place.
#pragma once

// clang-format off
// Assembly that defines `name`. It runs the instructions in `prepare`, and then calls `router`, which has the caller's
// arguments unless `prepare` changed them, and returns the function. Floating-point arguments are not kept.
#define TRAMPOLINE(name, prepare, router)                                                                              \
  ".text\n"                                                                                                            \
  ".type " name ", %function\n"                                                                                        \
  ".p2align 4\n"                                                                                                       \
  name ":\n"                                                                                                           \
  ".cfi_startproc\n"                                                                                                   \
  LANDING SAVE_ARGUMENTS prepare CALL router "\n" RESTORE_AND_JUMP                                                     \
  ".cfi_endproc\n"                                                                                                     \
  ".size " name ", . - " name "\n"

#ifdef __x86_64__
#define LANDING "endbr64\n"
#define CALL "call "
#define SAVE_ARGUMENTS                                                                                                 \
  "sub $56, %rsp\n"                                                                                                    \
  ".cfi_adjust_cfa_offset 56\n"                                                                                        \
  "mov %rdi, (%rsp); mov %rsi, 8(%rsp); mov %rdx, 16(%rsp)\n"                                                          \
  "mov %rcx, 24(%rsp); mov %r8, 32(%rsp); mov %r9, 40(%rsp)\n"
#define RESTORE_AND_JUMP                                                                                               \
  "mov (%rsp), %rdi; mov 8(%rsp), %rsi; mov 16(%rsp), %rdx\n"                                                          \
  "mov 24(%rsp), %rcx; mov 32(%rsp), %r8; mov 40(%rsp), %r9\n"                                                         \
  "add $56, %rsp\n"                                                                                                    \
  ".cfi_adjust_cfa_offset -56\n"                                                                                       \
  "jmp *%rax\n"
#else
#define LANDING "hint #34\n" // bti c
#define CALL "bl "
#define SAVE_ARGUMENTS                                                                                                 \
  "stp x29, x30, [sp, #-80]!\n"                                                                                        \
  ".cfi_adjust_cfa_offset 80\n"                                                                                        \
  ".cfi_rel_offset x30, 8\n"                                                                                           \
  "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]\n"
#define RESTORE_AND_JUMP                                                                                               \
  "mov x16, x0\n"                                                                                                      \
  "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]\n"                       \
  "ldp x29, x30, [sp], #80\n"                                                                                          \
  ".cfi_adjust_cfa_offset -80\n"                                                                                       \
  ".cfi_restore x30\n"                                                                                                 \
  "br x16\n"
#endif
// clang-format on
