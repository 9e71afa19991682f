/* The dtype in a model's config.json, which transformers casts the weights to as it loads them. The
 * text is edited, since cJSON would refuse Python's Infinity and round large integers. No I/O. */
#ifndef MUSTER_CONFIG_DTYPE_H
#define MUSTER_CONFIG_DTYPE_H

#include <stdio.h>

#include <muster.h>

/* The float dtype that most of the elements have; or NULL. */
const char *config_dtype_of(const muster_array *arrays, size_t count);

/* Writes the text with `dtype` as each "dtype" and "torch_dtype" that is a float, at any depth. */
void config_dtype_write(FILE *to, const char *text, size_t size, const char *dtype);

#endif
