// A camera and a screen that show what a test has put before them. It must run after devices.js, if that does.
{
  const canvas = Object.assign(document.createElement("canvas"), { width: 1280, height: 720 });
  const context = canvas.getContext("2d");
  let draw = () => {};
  // A canvas gives a frame only when it is drawn on.
  setInterval(() => draw(), 50);

  /** A CSS colour, or the bytes of a picture's file in base64. */
  window.show = async (what, width = 1280, height = 720) => {
    const file = what.length > 20 && new Blob([Uint8Array.from(atob(what), (char) => char.charCodeAt(0))]);
    const picture = file && (await createImageBitmap(file));
    Object.assign(canvas, { width, height });
    context.fillStyle = what;
    draw = () => (picture ? context.drawImage(picture, 0, 0, width, height) : context.fillRect(0, 0, width, height));
    draw();
  };

  const microphone = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getDisplayMedia = async () => canvas.captureStream();
  navigator.mediaDevices.getUserMedia = async (wanted) => (wanted.video ? canvas.captureStream() : microphone(wanted));
}
