/* Classifies an image with an ImageNet model: classify MODEL.onnx IMAGE.ppm
   The image is a binary PPM of the size that the model takes, as from `convert photo.jpg -resize 224x224! image.ppm`.
 */
#include <convjit/convjit.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { channels = 3, longest_side = 16384, shown = 5 };

static int fail(const char* message) {
  (void)fprintf(stderr, "classify: %s\n", message);
  return EXIT_FAILURE;
}

/* The next number of a PPM's header, with the one space after it. It is 0 if there is none. */
static int64_t read_number(FILE* file) {
  int next = fgetc(file);
  for (int is_comment = 0; next != EOF && (is_comment || next == '#' || isspace(next)); next = fgetc(file))
    is_comment = next == '#' || (is_comment && next != '\n');
  int64_t number = 0;
  for (; isdigit(next) && number <= longest_side; next = fgetc(file)) number = 10 * number + (next - '0');
  return number <= longest_side ? number : 0;
}

/* Planes of red, green and blue, with ImageNet's means and deviations taken out. NULL if the file is no such PPM. */
static float* read_image(FILE* file, int64_t* rows, int64_t* columns) {
  static const float means[channels] = {0.485F, 0.456F, 0.406F}, deviations[channels] = {0.229F, 0.224F, 0.225F};
  char magic[2];
  if (fread(magic, sizeof magic, 1, file) != 1 || magic[0] != 'P' || magic[1] != '6') return NULL;
  *columns = read_number(file);
  *rows = read_number(file);
  const int64_t pixels = *rows * *columns;
  float* image = pixels > 0 && read_number(file) == 255 ? malloc(sizeof(float) * channels * pixels) : NULL;
  for (int64_t pixel = 0; image && pixel < pixels; ++pixel) {
    unsigned char colour[channels];
    if (fread(colour, sizeof colour, 1, file) != 1) {
      free(image);
      return NULL;
    }
    for (int c = 0; c < channels; ++c) image[c * pixels + pixel] = ((float)colour[c] / 255 - means[c]) / deviations[c];
  }
  return image;
}

static int print_best(const cj_kernel* kernel, float* image) {
  if (cj_argument_count(kernel) != 4 || cj_argument_type(kernel, 0) != CJ_TYPE_F32 ||
      cj_argument_type(kernel, 1) != CJ_TYPE_F32)
    return fail("the model must have one input and one output, both of f32");
  const size_t classes = cj_argument_bytes(kernel, 1) / sizeof(float);
  float* scores = calloc(classes + 1, sizeof(float));
  void* arguments[] = {image, scores, NULL, NULL}; /* the kernel lends `packed` and `scratch` */
  const int status = cj_run(kernel, arguments, NULL) == CJ_SUCCESS ? EXIT_SUCCESS : fail(cj_last_error());
  for (size_t place = 0; status == EXIT_SUCCESS && place < shown && place < classes; ++place) {
    size_t best = 0;
    for (size_t i = 1; i < classes; ++i) best = scores[i] > scores[best] ? i : best;
    printf("class %zu: %g\n", best, scores[best]);
    scores[best] = -1e30F;
  }
  free(scores);
  return status;
}

static int classify(const cj_model* model, float* image, cj_shape shape) {
  cj_kernel* kernel = NULL;
  if (cj_model_input_count(model) != 1) return fail("the model must have one input");
  if (cj_model_compile(model, &shape, NULL, &kernel) != CJ_SUCCESS) return fail(cj_last_error());
  const int status = print_best(kernel, image);
  cj_release(kernel);
  return status;
}

int main(int count, char** words) {
  if (count != 3) return fail("usage: classify MODEL.onnx IMAGE.ppm");
  FILE* file = fopen(words[2], "rb");
  if (!file) return fail("cannot open the image");
  int64_t extents[] = {1, channels, 0, 0};
  float* image = read_image(file, &extents[2], &extents[3]);
  (void)fclose(file);
  if (!image) return fail("the image is not a whole binary PPM with 8 bits for each colour");

  cj_model* model = NULL;
  const int status = cj_model_read(words[1], &model) == CJ_SUCCESS ? classify(model, image, (cj_shape){4, extents})
                                                                   : fail(cj_last_error());
  cj_model_release(model);
  free(image);
  return status;
}
