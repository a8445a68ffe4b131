
/* The open lengths of a run, and the range of each. */
typedef struct ${prefix}_lengths {
$lengths
} ${prefix}_lengths;

$limits

typedef struct ${prefix}_size {
    size_t shape[$most_axes]; /* with zeros after the last axis */
    size_t elements;
    size_t bytes;
} ${prefix}_size;

typedef struct ${prefix}_sizes {
$arrays
} ${prefix}_sizes;

/* Gives the arrays' sizes in a run with these lengths, or else ${PREFIX}_BAD_LENGTH. */
int ${prefix}_measure(const ${prefix}_lengths *lengths, ${prefix}_sizes *sizes);
