# Callers' turns with a camera on, by language. A model wrote and labelled them, and nothing is tuned on them.
# `look` needs the picture, and `other` does not. A `follow_up` needs it just if the turn before it did.
en:
  look:
    - Hey, what have I got here?
    - Could you tell me which flower this is?
    - What's the thing on my desk?
    - Is my shirt striped or plain?
    - What does the note on the fridge say?
    - Do these shoes match my trousers?
    - I can't make out the small print, can you?
    - What's the biggest number in this table?
    - How many chairs can you count?
    - Is the stove switched off?
    - What's that stain on the ceiling?
    - Tell me what's in the box I just opened.
    - Which way is the arrow pointing?
    - Is this mushroom poisonous?
    - Who's standing next to me?
    - What colour are my eyes?
    - Why is this cell showing an error?
    - Have a peek at my setup and tell me if it's okay.
    - What's the title of this book?
    - Am I in the frame?
    - What kind of screw do I need for this hole?
    - Is it a square?
    - What is shown on the card?
    - So I've got this rash on my arm, see?
    - Which banknote is this?
    - What's the licence plate?
    - Is the traffic light red?
    - Anything odd about this invoice?
    - What is the shape in the picture?
    - Can I recycle this?
  other:
    - What's the capital of Australia?
    - I need a taxi to the hospital.
    - My date of birth is the third of May, 1984.
    - Could you check whether my flight is on time?
    - How long should I roast a chicken?
    - I'll see you on Tuesday, then.
    - This is Priya, I called earlier.
    - Tell me a fun fact about octopuses.
    - What is a mortgage?
    - How many minutes are in a day?
    - Make that three tickets.
    - No, it's Thompson with a P.
    - What colour is a flamingo?
    - I'm looking to upgrade my subscription.
    - Who won the World Cup in 2018?
    - That's perfect, cheers.
    - Do you deliver on Sundays?
    - I've been feeling stressed at work.
    - What's a good name for a goldfish?
    - Is it going to snow this week?
    - Can you keep your answers shorter?
    - How do I print a photo from my phone?
    - What's seven times eight?
    - I'd rather pay by card.
    - Explain gravity to a child.
    - Yeah, go ahead.
    - Where can I buy stamps?
    - Read me a bedtime story.
    - Let me look at my diary, one moment.
    - What are the symptoms of flu?
  follow_up:
    - Is it heavy?
    - You sure about that?
    - And the one after that?
    - Could you elaborate?
    - What's it worth?
    - How come?
    - Is it safe?
    - Okay, and how about now?
    - Where does it come from?
    - Hmm, I don't think so, check again.
es:
  look: ["¿Qué estoy sujetando?", "¿Qué planta es esta?", "Léeme lo que dice el cartel.", "¿Cuántos dedos hay?", "¿Qué aparece en mi pantalla?", "¿Está roto esto?", "¿De qué color es mi gorra?", "Échale un vistazo a esta factura."]
  other: ["¿A qué hora cierran?", "Necesito cambiar mi vuelo.", "Cuéntame un chiste.", "¿Quién escribió el Quijote?", "Vale, nos vemos mañana.", "Mi teléfono es 612 345 678.", "¿Cómo se hace una tortilla?", "Somos cinco personas."]
  follow_up: ["¿Es peligroso?", "¿De qué está hecho?", "¿Algo más?"]
fr:
  look: ["C'est quelle fleur, celle-ci ?", "Tu vois ce que je te montre ?", "Qu'est-ce qui est écrit sur la boîte ?", "Combien de personnes y a-t-il derrière moi ?", "Cette veste me va ?", "Décris-moi la pièce.", "Quelle est cette forme ?", "Ce câble est bien branché ?"]
  other: ["Je voudrais un rendez-vous jeudi.", "Quelle est la capitale du Canada ?", "Il fera beau demain ?", "Je m'appelle Claire Dubois.", "On verra plus tard.", "Comment faire des crêpes ?", "Non, pour six personnes.", "Où en est mon colis ?"]
  follow_up: ["À quoi ça sert ?", "Vraiment ?", "C'est cher ?"]
de:
  look: ["Was für eine Pflanze ist das hier?", "Kannst du das Schild vorlesen?", "Wie viele Finger zeige ich?", "Steht mir die Brille?", "Was liegt auf dem Tisch?", "Welche Form erkennst du?", "Was bedeutet diese Fehlermeldung?", "Guck dir mal den Kratzer an."]
  other: ["Wann fährt der nächste Bus?", "Ich möchte meine Bestellung stornieren.", "Erzähl mir einen Witz.", "Wer hat das Telefon erfunden?", "Auf Wiedersehen.", "Meine Kundennummer ist 7741.", "Was kostet ein Doppelzimmer?", "Nein, lieber um acht."]
  follow_up: ["Ist es giftig?", "Wie alt ist es?", "Warum denn?"]
it:
  look: ["Che animale è questo?", "Cosa ho in mano?", "Leggi questa etichetta.", "Descrivi l'immagine.", "Quante mele ci sono qui?"]
  other: ["Qual è la capitale della Grecia?", "Vorrei parlare con un operatore.", "Grazie mille.", "Che tempo fa a Milano?", "Domani alle nove."]
  follow_up: ["Dimmi di più.", "Quanto è grande?"]
pt:
  look: ["Que fruta é essa?", "O que está escrito na placa?", "O que tem na minha tela?", "Estou de chapéu?", "Descreva a foto."]
  other: ["Que horas são?", "Quero marcar uma consulta.", "Conte uma piada.", "Meu nome é João.", "Quanto custa a entrega?"]
  follow_up: ["E o outro?", "Para que serve?"]
nl:
  look: ["Wat heb ik in mijn hand?", "Kun je dit voorlezen?", "Welke vorm is dit?", "Kijk eens naar mijn scherm.", "Is deze banaan rijp?"]
  other: ["Wat is de hoofdstad van Zweden?", "Ik wil mijn bestelling wijzigen.", "Dank je wel.", "Regent het morgen?", "Voor drie personen."]
  follow_up: ["Vertel meer.", "Is het duur?"]
zh:
  look: ["我手里拿的是什么？", "帮我读一下这个标签。", "图片里有几个人？", "这件衣服适合我吗？", "这是什么形状？"]
  other: ["现在几点了？", "我要取消订单。", "给我讲个笑话。", "法国的首都是哪里？", "谢谢，再见。"]
  follow_up: ["还有呢？", "它有多大？"]
ja:
  look: ["私は何を持っていますか？", "この看板を読んでください。", "画面に何が映っていますか？", "この花の名前は？", "写真を説明してください。"]
  other: ["明日の天気は？", "注文をキャンセルしたいです。", "ありがとうございます。", "日本の首都はどこですか？", "三名でお願いします。"]
  follow_up: ["もっと詳しく教えて。", "それは危険ですか？"]
