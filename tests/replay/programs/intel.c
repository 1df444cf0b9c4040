// Preloaded, makes libtorch's MKL choose the kernels that it would on an Intel processor.
// MKL_ENABLE_INSTRUCTIONS then picks among them.
static int yes(void) { return 1; }

void *mkl_serv_get_cpu_true(void) { return yes; }
void *mkl_serv_get_cpu(void) { return yes; }
int mkl_serv_intel_cpu_true(void) { return 1; }
int mkl_serv_cpuiszen(void) { return 0; }
