/* Stacks for fibers, and switching between them in a way that the sanitizers can follow. */
#pragma once

#include <stddef.h>
#include <ucontext.h>

/* All zero stands for the thread's own stack. */
struct stack {
    ucontext_t registers;
    void (*entry)(void);
    const void *bottom;
    size_t size;
    void *sanitizer_state;
};

/* The first switch to it calls `entry`, which must never return. Fails with -ENOMEM. */
int stack_create(struct stack *stack, void (*entry)(void));
void stack_destroy(struct stack *stack);
/* Returns when something switches back to `from`, the stack in use. */
void stack_switch(struct stack *from, struct stack *to);
