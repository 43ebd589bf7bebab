/* Two microphones share one copy of the weights, and an update changes what they listen for. */
#include <math.h>
#include <stdio.h>

#include "board.h"
#include "wake.h"

enum { BANDS = WAKE_INPUT_0_COUNT, QUIET_FRAMES = 50 };

static wake_t listeners[MICROPHONES];

/* Two slots of flash, so that an update never overwrites the blob that is in use. */
static _Alignas(WAKE_WEIGHTS_ALIGNMENT) uint8_t slots[2][WAKE_WEIGHTS_BYTES];
static int spare_slot;

static void update(const char *file, size_t most)
{
    const size_t bytes = board_download(file, slots[spare_slot], most);
    for (int microphone = 0; microphone < MICROPHONES; microphone++) {
        if (wake_load_weights(&listeners[microphone], slots[spare_slot], bytes) != 0) {
            printf("Refused %u bytes of %s.\n", (unsigned)bytes, file);
            return;
        }
    }
    spare_slot = !spare_slot;
    printf("Loaded %s.\n", file);
}

/* The logarithm of a frame's power at 600 + 200 * band Hz, by Goertzel's method. */
static float loudness(const float *frame, int band)
{
    const float gain = 2.0f * cosf(TURN * (float)(600 + 200 * band) / RATE);
    float last = 0.0f, before = 0.0f;
    for (int i = 0; i < FRAME; i++) {
        const float next = frame[i] + gain * last - before;
        before = last;
        last = next;
    }
    return logf(1.0f + last * last + before * before - gain * last * before);
}

/* A run takes only the newest frame, and answers for the last WAKE_STREAM_WINDOW of them. */
static int wakes(wake_t *listener, const float *frame)
{
    for (int band = 0; band < BANDS; band++) {
        wake_input_0(listener)[band] = wake_quantize_input_0(listener, loudness(frame, band));
    }
    return wake_run(listener) == WAKE_OK &&
           wake_dequantize_output_0(listener, wake_output_0(listener)[0]) > 0.9f;
}

static void listen(void)
{
    int quiet_until[MICROPHONES] = {0};
    for (int now = 0; now < RECORDED_FRAMES; now++) {
        for (int microphone = 0; microphone < MICROPHONES; microphone++) {
            float frame[FRAME];
            board_record(microphone, now, frame);
            if (wakes(&listeners[microphone], frame) && now >= quiet_until[microphone]) {
                printf("  Microphone %d woke in second %d.\n", microphone, now * FRAME / RATE);
                quiet_until[microphone] = now + QUIET_FRAMES;
            }
        }
    }
}

int main(void)
{
    for (int microphone = 0; microphone < MICROPHONES; microphone++) {
        wake_init(&listeners[microphone]);
    }
    update("rising/wake_weights.bin", WAKE_WEIGHTS_BYTES);
    listen();
    /* A download that breaks off. */
    update("falling/wake_weights.bin", 1000);
    listen();
    update("falling/wake_weights.bin", WAKE_WEIGHTS_BYTES);
    listen();
    return 0;
}
