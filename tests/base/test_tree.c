/* The tree against a plain array, under random insertions and removals. */
#include "base/tree.h"

#include <criterion/criterion.h>
#include <stdlib.h>

enum {
    MEMBERS = 300,
    STEPS = 20000,
    SPACES = 3,
    STARTS = 200
};

static struct member {
    struct tree_range range;
    uint64_t space, start, bytes;
    int inserted; /* at which step, or 0 */
} members[MEMBERS];

static unsigned seed = 1;

static uint64_t below(unsigned limit)
{
    return (unsigned)rand_r(&seed) % limit;
}

static struct member *member_of(const struct tree_node *node)
{
    return tree_item(node, struct member, range.node);
}

static uint64_t rank_of(const struct member *member)
{
    return (member->space * STARTS + member->start) * (STEPS + 1) + (uint64_t)member->inserted;
}

static void check_order_and_height(const struct tree *tree, int count)
{
    uint64_t last = 0;
    for (const struct tree_node *node = tree_first(tree); node; node = tree_next(node), count--) {
        int depth = 1;
        for (const struct tree_node *above = node->parent; above; above = above->parent)
            depth++;
        if (depth > 11 || rank_of(member_of(node)) <= last) /* an AVL tree of 12 has 376 or more */
            cr_assert_fail("a member is out of order, or %d deep", depth);
        last = rank_of(member_of(node));
    }
    if (count != 0)
        cr_assert_fail("%d members are missing", count);
}

static bool covers(const struct member *member, uint64_t space, uint64_t start, uint64_t bytes)
{
    return member->inserted && member->space == space && member->start <= start &&
           start + bytes <= member->start + member->bytes;
}

static void check_searches(const struct tree *tree)
{
    uint64_t space = below(SPACES), start = below(STARTS), bytes = below(20);
    const struct member *oldest = NULL;
    bool covered = false;
    for (const struct member *member = members; member < members + MEMBERS; member++) {
        covered |= covers(member, space, start, bytes);
        if (member->inserted && member->space == space && member->start == start &&
            (!oldest || member->inserted < oldest->inserted))
            oldest = member;
    }
    if (member_of(tree_find(tree, space, start)) != oldest)
        cr_assert_fail("a key gave another member than its oldest");
    if (!tree->has_ranges)
        return;
    const struct member *cover = member_of(tree_find_cover(tree, space, as_pointer(start), bytes));
    if (cover ? !covers(cover, space, start, bytes) : covered)
        cr_assert_fail("a cover is wrong or was missed");
}

static void churn(bool with_ranges)
{
    struct tree tree = {0};
    int count = 0;
    for (int step = 1; step <= STEPS; step++) {
        struct member *member = &members[below(MEMBERS)];
        count += member->inserted ? -1 : 1;
        if (member->inserted) {
            tree_remove(&member->range.node);
            member->inserted = 0;
        } else {
            *member = (struct member){.space = below(SPACES),
                                      .start = below(STARTS),
                                      .bytes = below(25),
                                      .inserted = step};
            if (with_ranges)
                tree_insert_range(&tree, &member->range, member->space, as_pointer(member->start),
                                  member->bytes);
            else
                tree_insert(&tree, &member->range.node, member->space, member->start);
        }
        check_order_and_height(&tree, count);
        check_searches(&tree);
    }
    while (tree_pop(&tree))
        count--;
    cr_assert_eq(count, 0);
}

Test(tree, members_stay_in_order_and_in_balance)
{
    churn(false);
}

Test(tree, a_range_that_covers_is_found_among_overlapping_ones)
{
    churn(true);
}
