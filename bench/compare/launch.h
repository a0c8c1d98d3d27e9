#pragma once

#include "harness/trial.h"

/* A program in contenders/, set up in one way. */
struct entrant {
    const char *program;
    const char *method;
    const char *environment;
};

/* Runs one trial, and returns when all its processes have gone. A crash or a hang is a failure. */
struct outcome launch(const struct entrant *entrant, const struct shape *shape, const char *device,
                      double seconds);
