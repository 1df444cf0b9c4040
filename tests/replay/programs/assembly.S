// The shapes of hand-written kernels. Each takes a function to call from its middle, or null.
    .intel_syntax noprefix
    .section .note.GNU-stack, "", @progbits
    .text

.macro begin name
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
    .globl \name\()_end
\name\()_end:
.endm

// A loop that uses rbp and rbx as data, then the call.
.macro work
    mov ebp, 3
1:  lea rbx, [rbp + 7]
    dec rbp
    jnz 1b
    test rdi, rdi
    jz 2f
    call rdi
2:
.endm

// As MKL's packed GEMM kernels: no pushes.
begin saves_with_moves
    sub rsp, 0x48
    mov [rsp], rbx
    mov [rsp + 8], rbp
    work
    mov rbx, [rsp]
    mov rbp, [rsp + 8]
    add rsp, 0x48
    ret
end saves_with_moves

// As MKL's unpacked ones: the only way back is a word inside an area of variable size.
begin keeps_stack_pointer_in_frame
    sub rsp, 0x40
    mov [rsp], rbx
    mov [rsp + 8], rbp
    mov rbp, rsp
    mov eax, 0x1234
    sub rsp, rax
    and rsp, -4096
    mov [rsp + 0x78], rbp
    work
    mov rsp, [rsp + 0x78]
    mov rbx, [rsp]
    mov rbp, [rsp + 8]
    add rsp, 0x40
    ret
end keeps_stack_pointer_in_frame

// As libjpeg-turbo's: rbp looks like a frame pointer, but points at the old stack pointer.
begin pops_stack_pointer
    push rbp
    mov rax, rsp
    sub rsp, 4
    and rsp, -32
    mov [rsp], rax
    mov rbp, rsp
    lea rsp, [rbp - 64]
    push rbx
    push rbp
    work
    pop rbp
    pop rbx
    mov rsp, rbp
    pop rsp
    pop rbp
    ret
end pops_stack_pointer

// As OpenBLAS's: an FDE that says nothing, over a frame that holds stale return addresses.
begin empty_cfi
    .cfi_startproc
    sub rsp, 0x58
    mov [rsp + 0x40], rbx
    mov [rsp + 0x48], rbp
    work
    mov rbx, [rsp + 0x40]
    mov rbp, [rsp + 0x48]
    add rsp, 0x58
    ret
    .cfi_endproc
end empty_cfi

// CFI that misses two of three pushes.
begin wrong_offset
    .cfi_startproc
    push rbp
    .cfi_adjust_cfa_offset 8
    push rbx
    push rax
    work
    pop rax
    pop rbx
    pop rbp
    ret
    .cfi_endproc
end wrong_offset

// CFI that finds the caller, but does not say where rbp went, which the caller's own rule needs.
begin unsaid_frame_pointer
    .cfi_startproc
    push rbp
    .cfi_adjust_cfa_offset 8
    mov ebp, 1
    nop
    pop rbp
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
end unsaid_frame_pointer

// No analysis can tell this frame's size, and it is full of stale return addresses.
begin opaque
    mov eax, 0x208
    sub rsp, rax
    nop
    nop
    add rsp, rax
    ret
end opaque

// A conventional frame pointer.
begin chained
    push rbp
    mov rbp, rsp
    sub rsp, 0x200
    nop
    leave
    ret
end chained
