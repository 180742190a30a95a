/* The devices that are modelled, with the limits and quirks that their drivers' source shows. */
#include "verbs/model.h"

/* The firmware sets bnxt_re's numbers of pieces and reads, so those are only typical. */
static const struct nic_traits profiles[SIM_PROFILES] = {
    [SIM_NO_DEVICE] = {"none"},
    [SIM_MLX5] = {"mlx5", .vendor = 0x02c9, .inline_bytes = 828, .pieces = 30, .read_pieces = 30,
                  .reads = 16, .windows = WINDOWS_SOUND, .claims_windows = true,
                  .counts_packets = true, .places_out_of_order = true},
    [SIM_MLX5_NO_WINDOWS] = {"mlx5-no-windows", .vendor = 0x02c9, .inline_bytes = 828, .pieces = 30,
                             .read_pieces = 30, .reads = 16, .counts_packets = true,
                             .places_out_of_order = true},
    [SIM_BNXT_RE] = {"bnxt_re", .vendor = 0x14e4, .inline_bytes = 96, .refuses_without_errno = true,
                     .pieces = 6, .read_pieces = 6, .reads = 126, .claims_windows = true,
                     .counts_packets = true},
    [SIM_IRDMA] = {"irdma", .vendor = 0x8086, .inline_bytes = 101, .pieces = 13, .read_pieces = 13,
                   .reads = 127, .windows = WINDOWS_SOUND},
    [SIM_ERDMA] = {"erdma", .vendor = 0x1ded, .inline_bytes = 96, .pieces = 6, .read_pieces = 1,
                   .reads = 128},
    [SIM_RXE] = {"rxe", .vendor = 0xffffff, .inline_bytes = 512, .pieces = 32, .read_pieces = 32,
                 .reads = 128, .windows = WINDOWS_UNCHECKED, .claims_windows = true,
                 .counts_packets = true},
};

const struct nic_traits *nic_traits_of(enum sim_profile profile)
{
    return &profiles[profile];
}

const char *sim_profile_name(enum sim_profile profile)
{
    return profiles[profile].name;
}

enum sim_profile sim_profile_named(const char *name)
{
    enum sim_profile profile = SIM_PROFILES - 1;

    while (profile != SIM_NO_DEVICE && strcmp(profiles[profile].name, name) != 0)
        profile--;
    return profile;
}

bool sim_profile_has_sound_windows(enum sim_profile profile)
{
    return profiles[profile].windows == WINDOWS_SOUND;
}

bool sim_profile_counts_packets(enum sim_profile profile)
{
    return profiles[profile].counts_packets;
}
