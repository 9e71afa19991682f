/* For programs that end with UCX's endpoints open, or close them before they have connected. UCX
 * then has a few small blocks that LeakSanitizer cannot trace. */
const char *__lsan_default_suppressions(void); /* NOLINT */
const char *__lsan_default_suppressions(void)  /* NOLINT */
{
    return "leak:ucs_malloc\nleak:ucs_calloc";
}
