/* One case on one device: finds the best peers, and has them and Ferry take turns. */
#pragma once

#include "cases.h"
#include "launch.h"
#include "probe.h"

#define MOST_PAIRS 50
#define MOST_ENTRANTS 48

struct match {
    char name[64]; /* such as "file-read-4k-d32/shm" */
    const struct bench_case *row;
    enum device device;
    struct shape shape;
    struct entrant ferry;
    double seconds; /* for each trial */
    unsigned pairs;
};

/* Medians of the pairs that ran in one state. */
struct standing {
    unsigned pairs;
    double round_trip;
    struct outcome ferry, peer;
    struct entrant best; /* the peer */
    double ratio;
};

struct result {
    struct standing states[STATES];
    struct outcome alone; /* Ferry's latest trial, to show if there is no pair */
    unsigned dropped;     /* pairs that straddled a change of state */
    char problem[512];    /* why there is no ratio, or "" */
    char left_out[1024];  /* the peers that could not run, and why, or "" */
};

/* Lists every tuning and method of each peer that does this work, and returns how many. */
unsigned match_entrants(const struct match *match, struct entrant entrants[MOST_ENTRANTS]);
struct result match_play(const struct match *match);
