/* How a volume's threads move its slots: through io_uring, or with plain calls. */
#ifndef MST_VOLUME_IO_H
#define MST_VOLUME_IO_H

#include "copy/volume.h"

enum {
    MST_VOLUME_HEADER = 4096 /* before the first slot */
};

bool mst_uring_works(void); /* containers often forbid it */
mst_crew_params mst_volume_crew(mst_volume *volume);

#endif
