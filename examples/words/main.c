/* Names the word in each half second of sound. The model does all the signal processing.
   Standard input stands in for a microphone: it has 16-bit samples at 16 kHz. */
#include <stdint.h>
#include <stdio.h>

#include "words.h"

static const char *const names[WORDS_OUTPUT_0_COUNT] = {"nothing", "eye", "ow", "we", "you"};

/* Fills the model's input. Returns 0 once the sound has ended. */
static int record(void)
{
    for (int i = 0; i < WORDS_INPUT_0_COUNT; i++) {
        int16_t sample;
        if (fread(&sample, sizeof sample, 1, stdin) != 1) {
            return 0;
        }
        words_input_0()[i] = (float)sample / 32768.0f;
    }
    return 1;
}

int main(void)
{
    while (record()) {
        if (words_run() != WORDS_OK) {
            return 1;
        }
        const float *const chances = words_output_0();
        int best = 0;
        for (int word = 1; word < WORDS_OUTPUT_0_COUNT; word++) {
            best = chances[word] > chances[best] ? word : best;
        }
        printf("Heard %s (%.0f%%).\n", names[best], 100.0 * chances[best]);
    }
    return 0;
}
