#!/usr/bin/env bash
# demfi as a filter between two ffmpeg commands: add your own filters to the first, and encoder options to the second.
#
#     examples/ffmpeg_pipe.sh IN OUT [FACTOR]
#
# Y4M carries only pictures, at a constant rate, so the second ffmpeg takes the audio from IN.
set -euo pipefail
in=${1:?give a video} out=${2:?give a name for the result} factor=${3:-2}

ffmpeg -nostdin -v error -i "file:$in" -vf hqdn3d -pix_fmt yuv420p -f yuv4mpegpipe - |
    demfi run - - --factor "$factor" |
    ffmpeg -n -v error -i - -i "file:$in" -map 0:v -map '1:a?' -c:a copy -crf 16 "file:$out"
