#include "match.h"

#include "median.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define HEAT_SECONDS 0.1
#define MOST_FINALISTS 3
#define FINALIST_SHARE 0.7 /* of the best rate in the heats */
#define FERRY MOST_FINALISTS

struct finalists {
    unsigned count;
    struct entrant entrants[MOST_FINALISTS];
};

/* A trial of Ferry and one of each finalist, all in one state. */
struct round {
    double round_trip;
    struct outcome outcomes[MOST_FINALISTS + 1];
};

struct rounds {
    unsigned count;
    struct round list[MOST_PAIRS];
};

unsigned match_entrants(const struct match *match, struct entrant entrants[MOST_ENTRANTS])
{
    unsigned count = 0;

    for (const struct peer *peer = peers; peer->program; peer++) {
        if (!(peer->work & match->shape.work) || !(peer->devices & 1U << match->device))
            continue;
        for (unsigned i = 0; i < MOST_METHODS && peer->methods[i]; i++) {
            assert(count < MOST_ENTRANTS);
            entrants[count++] =
                (struct entrant){peer->program, peer->methods[i], peer->environment};
        }
    }
    return count;
}

struct outcome match_trial(const struct match *match, const struct entrant *entrant)
{
    return launch(entrant, &match->shape, device_names[match->device], match->seconds);
}

static void leave_out(struct result *result, const struct entrant *peer, const char *why)
{
    const size_t used = strlen(result->left_out);

    if (!strstr(result->left_out, why))
        snprintf(result->left_out + used, sizeof result->left_out - used, "%s%s (%s): %s",
                 used ? "; " : "", peer->program, peer->method, why);
}

/* A change of state would favour some entrants, so a heat that ends far is run a second time. */
static double run_heat(const struct match *match, const struct entrant *peer, struct result *result)
{
    const char *const device = device_names[match->device];
    const struct outcome first = launch(peer, &match->shape, device, HEAT_SECONDS);

    if (first.rate == 0) {
        leave_out(result, peer, first.text);
        return 0;
    }
    if (probe_state(probe_round_trip()) == NEAR)
        return first.rate;

    const double second = launch(peer, &match->shape, device, HEAT_SECONDS).rate;

    return second > first.rate ? second : first.rate;
}

static struct finalists choose_finalists(const struct match *match, struct result *result)
{
    struct entrant entrants[MOST_ENTRANTS];
    const unsigned count = match_entrants(match, entrants);
    double rates[MOST_ENTRANTS] = {0}, least = 0;
    struct finalists finalists = {0};

    if (count == 1)
        return (struct finalists){1, {entrants[0]}};
    for (unsigned i = 0; i < count; i++)
        rates[i] = run_heat(match, &entrants[i], result);
    while (finalists.count < MOST_FINALISTS) {
        unsigned best = 0;

        for (unsigned i = 1; i < count; i++)
            if (rates[i] > rates[best])
                best = i;
        if (rates[best] <= least)
            break;
        if (finalists.count == 0)
            least = rates[best] * FINALIST_SHARE;
        finalists.entrants[finalists.count++] = entrants[best];
        rates[best] = 0;
    }
    return finalists;
}

/* Ferry goes first and last by turns. Returns whether the state held throughout. */
static bool play_round(const struct match *match, const struct finalists *finalists,
                       bool ferry_first, struct round *round)
{
    bool held = true;

    round->round_trip = probe_round_trip();
    for (unsigned turn = 0; turn <= finalists->count; turn++) {
        const unsigned who = ferry_first ? finalists->count - turn : turn;

        if (who == finalists->count)
            round->outcomes[FERRY] = match_trial(match, &match->ferry);
        else
            round->outcomes[who] = match_trial(match, &finalists->entrants[who]);
        held &= probe_state(probe_round_trip()) == probe_state(round->round_trip);
    }
    return held;
}

static struct outcome median_outcome(const struct rounds *rounds, unsigned who)
{
    struct outcome outcome = rounds->list[0].outcomes[who];
    double rates[MOST_PAIRS], cpu[MOST_PAIRS];

    for (unsigned i = 0; i < rounds->count; i++) {
        rates[i] = rounds->list[i].outcomes[who].rate;
        cpu[i] = rounds->list[i].outcomes[who].cpu_ns;
        if (rates[i] == 0)
            return (struct outcome){0};
    }
    outcome.rate = median(rates, rounds->count);
    outcome.cpu_ns = median(cpu, rounds->count);
    return outcome;
}

static struct standing summarise(const struct rounds *rounds, const struct finalists *finalists)
{
    struct standing standing = {.pairs = rounds->count, .ferry = median_outcome(rounds, FERRY)};
    double values[MOST_PAIRS];

    for (unsigned i = 0; i < rounds->count; i++)
        values[i] = rounds->list[i].round_trip;
    standing.round_trip = median(values, rounds->count);
    for (unsigned who = 0; who < finalists->count; who++) {
        const struct outcome peer = median_outcome(rounds, who);

        if (peer.rate <= standing.peer.rate)
            continue;
        for (unsigned i = 0; i < rounds->count; i++)
            values[i] = rounds->list[i].outcomes[FERRY].rate / rounds->list[i].outcomes[who].rate;
        standing.ratio = median(values, rounds->count);
        standing.peer = peer;
        standing.best = finalists->entrants[who];
    }
    return standing;
}

struct result match_play(const struct match *match)
{
    struct result result = {0};
    struct rounds kept[STATES] = {0};
    const struct finalists finalists = choose_finalists(match, &result);

    /* Up to as many rounds again make up for those that were dropped or ran in the other state. */
    for (unsigned i = 0; i < 2 * match->pairs; i++) {
        struct round round = {0};
        const bool held = play_round(match, &finalists, i % 2 == 0, &round);
        struct rounds *const rounds = &kept[probe_state(round.round_trip)];

        if (round.outcomes[FERRY].rate == 0) {
            snprintf(result.problem, sizeof result.problem, "Ferry failed: %s",
                     round.outcomes[FERRY].text);
            return result;
        }
        for (unsigned who = 0; who < finalists.count; who++)
            if (round.outcomes[who].rate == 0)
                leave_out(&result, &finalists.entrants[who], round.outcomes[who].text);
        if (held)
            rounds->list[rounds->count++] = round;
        else
            result.dropped++;
        if (rounds->count == match->pairs)
            break;
    }
    for (unsigned state = 0; state < STATES; state++)
        if (kept[state].count > 0)
            result.states[state] = summarise(&kept[state], &finalists);
    if (result.states[NEAR].ratio == 0 && result.states[FAR].ratio == 0)
        snprintf(result.problem, sizeof result.problem, "%s",
                 kept[NEAR].count + kept[FAR].count > 0 ? "no peer could run"
                                                        : "the state changed during every pair");
    return result;
}
