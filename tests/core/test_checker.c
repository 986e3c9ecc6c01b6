/* The plan checker can fail. */
#include "paper.h"

#include "core/plan/tuning.h"

#include <criterion/criterion.h>
#include <string.h>

/* ---- A small all-reduce: three ranks each send to the other two, receive, and reduce ---- */

enum {
    FIRST_SEND = 0,
    FIRST_RECEIVE = 2,
    REDUCE_STEP = 4
};

static void change_a_tag(struct plan *plan, int rank)
{
    plan->steps[FIRST_SEND].message.tag += rank == 1;
}

static void shorten_a_send(struct plan *plan, int rank)
{
    plan->steps[FIRST_SEND].message.bytes -= rank == 1;
}

static void overrun_the_scratch(struct plan *plan, int rank)
{
    plan->steps[FIRST_RECEIVE + 1].place.offset += rank == 1 ? 64 : 0;
}

/* Moves the receives to the front. */
static void send_after_receiving(struct plan *plan, int rank)
{
    (void)rank;
    for (int i = 0; i < 2; i++) {
        struct step send = plan->steps[FIRST_SEND + i];
        plan->steps[FIRST_SEND + i] = plan->steps[FIRST_RECEIVE + i];
        plan->steps[FIRST_RECEIVE + i] = send;
        plan->steps[FIRST_RECEIVE + i].after = 2;
    }
}

static void reduce_before_receiving(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->steps[REDUCE_STEP].after = FIRST_RECEIVE;
}

/* Rank 0's message is there in the schedule that the checker follows, but need not be. */
static void copy_before_receiving(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->steps[REDUCE_STEP] =
            (struct step){STEP_COPY, FIRST_RECEIVE, plan->steps[REDUCE_STEP].place,
                          .copy = {plan->operands[0].place, 4}};
}

static void receive_twice_in_one_place(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->steps[FIRST_RECEIVE + 1].place = plan->steps[FIRST_RECEIVE].place;
}

static void reduce_the_blank_output(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->operands[1].place.area = AREA_OUT;
}

/* Harmless out of place. */
static void reduce_while_sending(struct plan *plan, int rank)
{
    if (rank != 1)
        return;
    send_after_receiving(plan, rank);
    plan->steps[REDUCE_STEP].after = 2;
}

/* Harmless out of place. */
static void receive_into_the_output(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->operands[0].place = plan->steps[FIRST_RECEIVE].place = plan->steps[REDUCE_STEP].place;
}

static void add_in_another_order(struct plan *plan, int rank)
{
    struct operand first = plan->operands[0];
    plan->operands[0] = plan->operands[rank == 1 ? 2 : 0];
    plan->operands[rank == 1 ? 2 : 0] = first;
}

static void count_an_input_twice(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->operands[2] = plan->operands[0];
}

static void take_another_scale(struct plan *plan, int rank)
{
    if (rank == 1)
        plan->operands[2].rank = 0;
}

static void shift_the_result(struct plan *plan, int rank)
{
    plan->steps[REDUCE_STEP].place.offset += rank == 1 ? 4 : 0;
}

static void skip_the_last_element(struct plan *plan, int rank)
{
    plan->steps[REDUCE_STEP].reduction.count -= rank == 1;
}

static void take_elements_for_partials(struct plan *plan, int rank)
{
    plan->steps[REDUCE_STEP].reduction.from_partials = rank == 1;
}

static void do_nothing(struct plan *plan, int rank)
{
    (void)rank;
    plan->step_count = 0;
}

/* ---- Other plans ---- */

static void start_each_round_at_zero(struct plan *plan, int rank)
{
    (void)rank;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].place.area == AREA_OUT)
            plan->steps[i].place.offset %= ROUND_BYTES;
    }
}

static void swap_two_blocks(struct plan *plan, int rank)
{
    struct step *first = &plan->steps[1], *second = &plan->steps[3]; /* a direct plan's receives */
    struct place place = first->place;
    if (rank == 1) {
        first->place = second->place;
        second->place = place;
    }
}

static void send_the_first_block_to_all(struct plan *plan, int rank)
{
    for (uint32_t i = 0; rank == 1 && i < plan->step_count; i++) {
        if (plan->steps[i].kind == STEP_SEND)
            plan->steps[i].place.offset = 0;
    }
}

static void shift_a_copy(struct plan *plan, int rank)
{
    struct step *copy = &plan->steps[plan->step_count - 1];
    if (rank == 0)
        copy->copy.from = (struct place){AREA_OUT, copy->place.offset + 4};
}

static void wait_for_nothing(struct plan *plan, int rank)
{
    (void)rank;
    for (uint32_t i = 0; i < plan->step_count; i++)
        plan->steps[i].after = 0;
}

Test(checker, finds_out_plans_that_were_tampered_with)
{
    static const struct {
        paper_tamper tamper;
        enum op_kind kind;
        int size;
        size_t count;
        const char *flaw;
    } cases[] = {
        {change_a_tag, KIND_ALLREDUCE, 3, 100, "has no counterpart"},
        {shorten_a_send, KIND_ALLREDUCE, 3, 100, "differs in length"},
        {overrun_the_scratch, KIND_ALLREDUCE, 3, 100, "overruns the scratch"},
        {send_after_receiving, KIND_ALLREDUCE, 3, 100, "is in a deadlock"},
        {reduce_before_receiving, KIND_ALLREDUCE, 3, 100, "needs a scale that has not come"},
        {copy_before_receiving, KIND_ALLREDUCE, 3, 100, "may read what is not yet written"},
        {receive_twice_in_one_place, KIND_ALLREDUCE, 3, 100, "races with another write"},
        {reduce_the_blank_output, KIND_ALLREDUCE, 3, 100, "reads what is not written"},
        {reduce_while_sending, KIND_ALLREDUCE, 3, 100, "overwrites a place in use, in place"},
        {receive_into_the_output, KIND_ALLREDUCE, 3, 100, "in place"},
        {add_in_another_order, KIND_ALLREDUCE, 3, 100, "rank 1 ends with a wrong result"},
        {count_an_input_twice, KIND_ALLREDUCE, 3, 100, "rank 1 ends with a wrong result"},
        {take_another_scale, KIND_ALLREDUCE, 3, 100, "rank 1 ends with a wrong result"},
        {shift_the_result, KIND_ALLREDUCE, 3, 100, "writes outside the output"},
        {skip_the_last_element, KIND_ALLREDUCE, 3, 100, "rank 1 ends with a wrong result"},
        {take_elements_for_partials, KIND_ALLREDUCE, 3, 100, "confuses elements and partials"},
        {do_nothing, KIND_ALLREDUCE, 3, 0, "without word from all"},
        {start_each_round_at_zero, KIND_ALLREDUCE, 2, MIB, "shares a place with another round"},
        {swap_two_blocks, KIND_ALLGATHER, 3, 100, "rank 1 ends with a wrong result"},
        {send_the_first_block_to_all, KIND_ALLTOALL, 3, 100, "rank 2 ends with a wrong result"},
        {shift_a_copy, KIND_ALLGATHER, 3, 100, "overlaps an operand"},
        {wait_for_nothing, KIND_BARRIER, 8, 0, "without word from all"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct site site;
        struct error flaw = {.text = "no flaw"};
        site_init(&site, cases[i].size, ONE_HOST);
        uint64_t call = op_desc_call(cases[i].kind, GYRE_F32, GYRE_SUM, 0);
        struct exercise exercise = {&site, {.count = cases[i].count, .call = call}, 4 * MIB};
        cr_assert(paper_check(&exercise, NULL, &flaw), "case %zu: %s", i, flaw.text);
        cr_expect_not(paper_check(&exercise, cases[i].tamper, &flaw), "case %zu", i);
        cr_expect(strstr(flaw.text, cases[i].flaw), "case %zu: %s", i, flaw.text);
        layout_free(&site.layout);
    }
}
