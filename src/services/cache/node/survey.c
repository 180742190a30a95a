/*
 * Deciding which blocks the directory must know of. A block is weighed against the roster when it
 * is put. A survey weighs it against nodes that join later, and sends the index again if the
 * directory may have lost any of it.
 */
#include "services/cache/node/listing.h"
#include "services/cache/placement.h"

/* One slice of a survey does this much: a block counts as BLOCK_WORK, and each member as one. */
#define SLICE_WORK (256 * 1024)
#define BLOCK_WORK 128
/* A survey pauses while so many changes wait. */
#define SURVEY_CHANGES 4096
#define RESEND_AFTER_NS (DIRECTORY_INDEX_LIFETIME_NS / 3)

/* Whether any member from this one on would be the block's home before this node. */
static bool is_outranked(const struct listing *listing, size_t first, uint64_t digest)
{
    const struct roster *roster = listing->roster;
    double own = placement_cost(&listing->self, digest, INFINITY);

    for (size_t i = first; i < roster->count; i++) {
        if (roster->members[i].id != listing->self.id &&
            placement_cost(&roster->members[i], digest, own) < own)
            return true;
    }
    return false;
}

static void index_block(struct listing *listing, struct block *block)
{
    listing->server->store.stats.indexed_blocks += !block->is_indexed;
    block->is_indexed = true;
    listing_change(listing, block->digest, true);
}

bool listing_note_block(struct listing *listing, struct block *block, bool has_copies)
{
    if (listing && !block->is_indexed &&
        (has_copies || (listing->roster && is_outranked(listing, 0, block->digest))))
        index_block(listing, block);
    return block->is_indexed;
}

void listing_note_loss(struct store *store, struct block *block)
{
    store->stats.indexed_blocks--;
    listing_change(CONTAINER_OF(store, qs_cache_server, store)->listing, block->digest, false);
}

/* The first of the members that blocks have yet to be weighed against. */
static size_t first_newcomer(const struct listing *listing)
{
    size_t first = listing->roster->count;

    while (first > 0 && listing->roster->members[first - 1].joined > listing->survey.weighed)
        first--;
    return first;
}

static bool begin(struct listing *listing)
{
    const struct roster *roster = listing->roster;
    struct survey *survey = &listing->survey;
    uint64_t now_ns = qs_now_ns();

    survey->resends = survey->must_resend || now_ns - survey->resent_ns > RESEND_AFTER_NS;
    survey->must_resend = false;
    survey->resent_ns = survey->resends ? now_ns : survey->resent_ns;
    survey->resends &= listing->server->store.stats.indexed_blocks > 0;
    survey->weighing = roster->version.changes;
    survey->next_bucket = 0;
    return survey->resends || first_newcomer(listing) < roster->count;
}

static void walk_slice(struct listing *listing)
{
    const struct catalog *catalog = &listing->server->store.catalog;
    struct survey *survey = &listing->survey;
    size_t first = first_newcomer(listing);
    uint64_t work = 0;

    while (work < SLICE_WORK && survey->next_bucket < catalog->bucket_count) {
        for (struct block *block = catalog_bucket(catalog, survey->next_bucket++); block;
             block = block->next_in_bucket) {
            if (block->is_indexed ? survey->resends : is_outranked(listing, first, block->digest))
                index_block(listing, block);
            work += BLOCK_WORK + listing->roster->count - first;
        }
        work++;
    }
    survey->is_running = survey->next_bucket < catalog->bucket_count;
    if (!survey->is_running)
        survey->weighed = survey->weighing;
}

static void slice_is_due(qs_worker *worker, const qs_event *event)
{
    struct listing *listing = event->user;

    (void)worker;
    listing->survey.is_timed = false;
    if (event->status == QS_OK && listing->survey.is_running)
        walk_slice(listing);
    survey_resume(listing);
}

void survey_resume(struct listing *listing)
{
    struct survey *survey = &listing->survey;

    if (survey->is_timed || !listing->roster || listing->is_failing || listing->is_withdrawn ||
        listing->changes.count >= SURVEY_CHANGES)
        return;
    survey->is_running = survey->is_running || begin(listing);
    survey->is_timed =
        survey->is_running && node_timer(listing->server, 1, slice_is_due, listing, NULL) == QS_OK;
}
