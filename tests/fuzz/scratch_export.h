/* The folder that the NFS targets serve, with the server of support/raw_nfs.h. */
#pragma once

void scratch_open(void);
/* Checks that nothing beside the export has changed, and puts back what it held at first. */
void scratch_reset(void);
/* One of the names in it, or one that may be made, or an awkward one. */
const char *pick_name(void);
