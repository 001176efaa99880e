// The driver's private tables have no published layout, so none is simulated. A library that asks for one gets an
// error, where a missing export would have it call through NULL.
#include "driver.h"

CUDA(3000, cuGetExportTable, const void **table, const CUuuid *id) {
  ENTER();
  REQUIRE(table && id);
  *table = NULL;
  return CUDA_ERROR_NOT_SUPPORTED;
}
